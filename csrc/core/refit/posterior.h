// The estimate for a model trained by MCMC, with the interface of estimate.h. Each posterior sample has its
// own exact linear model, whose "pool" is the readouts. The mean of their changes moves the trained vector.
#pragma once

#include "core/refit/estimate.h"
#include "core/refit/samples.h"

namespace cfrec::CFREC_LEVEL {

struct PosteriorSettings : RefitSettings {
  Samples samples;

  explicit PosteriorSettings(const Arguments& args) : RefitSettings(args), samples(args) {}
};

struct PosteriorEstimate {
  using Settings = PosteriorSettings;
  static constexpr bool kExact = true;

  const Settings& settings;
  int length, most_updates, pool_size = 0, updates = 0, absent = 0;
  const float* trained = nullptr;
  Margin margin{};
  float *trained_scores, *scores, *pool_work, *moved, *total, *gain;
  Columns pool;
  SampleSolver solver;
  int64_t model_bytes;
  char* models;

  CF_ANYWHERE PosteriorEstimate(Scratch& scratch, const Settings& settings, int length, int pool_capacity,
                                int largest_set)
      : settings(settings),
        length(length),
        most_updates(3 * largest_set),
        trained_scores(scratch.take(pool_capacity)),
        scores(scratch.take(pool_capacity)),
        pool_work(scratch.take(pool_capacity)),
        moved(scratch.take(size())),
        total(scratch.take(size())),
        gain(scratch.take(length)),
        pool(scratch, settings.problem.head, pool_capacity),
        solver(scratch, settings.samples, length) {
    Scratch counter(1, nullptr, 0, nullptr);
    lay_out(counter);
    model_bytes = counter.used().slow;
    models = reinterpret_cast<char*>(scratch.take(model_bytes / sizeof(float) * settings.samples.count));
  }

  CF_ANYWHERE int size() const { return settings.problem.head.size; }

  // False if the numbers broke down.
  CF_FUNCTION bool begin(Team team, int64_t user, const int32_t* items, int count) {
    agree(team, pool_size, count), agree(team, trained, settings.problem.vectors + user * size());
    agree(team, margin, Margin::of(settings.margins, user));
    pool.gather(team, settings.problem.table, items, nullptr, count);
    float check = 0.f;
    each_model([&](int sample, LinearModel& linear) CF_LAMBDA {
      solver.solve(team, user, sample, nullptr);
      fill(team, solver.readouts(), size(), 0.f);
      each_lanes(team, length, [&](int r) CF_LAMBDA {
        store(linear.start_value + r, load(solver.rows.slope + r));
        store(linear.weight + r, load(solver.rows.bend + r));
      });
      linear.begin(team, solver.factor, solver.rows.columns);
      check += dot(linear.value, linear.leverage, length);
    });
    fill(team, total, size(), 0.f);
    move_by_total(team);
    copy(team, trained_scores, scores, count);
    return is_finite(check);
  }

  CF_FUNCTION void reset(Team team) {
    if (updates == 0) return;
    each_model([&](int, LinearModel& linear) CF_LAMBDA { linear.rewind(team); });
    agree(team, updates, 0);
    agree(team, absent, 0);
    fill(team, total, size(), 0.f);
    move_by_total(team);
  }

  CF_FUNCTION void toggle(Team team, int interaction, float sign) {
    fill(team, total, size(), 0.f);
    each_model([&](int, LinearModel& linear) CF_LAMBDA {
      linear.toggle(team, interaction, sign);
      each_lanes(team, size(),
                 [&](int k) CF_LAMBDA { store(total + k, load(total + k) + load(linear.scores() + k)); });
    });
    agree(team, updates, updates + 1);
    agree(team, absent, absent + int(sign));
    move_by_total(team);
  }

  CF_FUNCTION Best best_removal(Team team, const Goal& goal, const float* open) const {
    goal.soft_gradient(team, scores, settings.temperature, pool_work);
    fill(team, total, size(), 0.f);
    row_sums(
        team, size(), pool_size,
        [&](int k, int i) CF_LAMBDA { return load(pool.features[k] + i) * load(pool_work + i); },
        [&](int k, float sum) CF_LAMBDA { total[k] = sum / settings.samples.count; });
    fill(team, gain, length, 0.f);
    each_model([&](int, LinearModel& linear) CF_LAMBDA {
      linear.set_objective(team, total);
      each_lanes(team, length, [&](int j) CF_LAMBDA { store(gain + j, load(gain + j) + linear.gain(j)); });
    });
    return arg_max(team, length, [&](int j) CF_LAMBDA {
      return load(open + j) > 0.f ? load(gain + j) : splat(-kInfinity);
    });
  }

  CF_INLINE Verdict guess(Team, const Goal& goal) const {
    return goal.judge(scores, trained_scores, margin.for_size(absent));
  }

  CF_FUNCTION Verdict guess_return(Team team, const Goal& goal, int interaction) const {
    fill(team, total, size(), 0.f);
    each_model([&](int, LinearModel& linear) CF_LAMBDA { linear.preview_return(team, interaction, total); });
    each_lanes(team, pool_size, [&](int i) CF_LAMBDA {
      store(pool_work + i,
            load(scores + i) + combine(total, size(), pool.features, i) / float(settings.samples.count));
    });
    return goal.judge(pool_work, trained_scores, margin.for_size(absent - 1));
  }

  CF_INLINE const float* state() const { return moved; }
  CF_INLINE void vector_of(Team team, float* saved_state, float* out) const {
    copy(team, out, saved_state, size());
  }

 private:
  CF_ANYWHERE LinearModel lay_out(Scratch& scratch) const {
    const int own_size = settings.samples.size();
    LinearModel linear(scratch, own_size, length, size(), most_updates);
    linear.z = scratch.matrix(own_size, linear.first_pool + size());
    linear.directions = scratch.matrix(most_updates, own_size);
    linear.updates = updates;
    return linear;
  }

  // The models differ only in where their arrays lie, so each is put together when its turn comes.
  template <class Body>
  CF_INLINE void each_model(Body body) const {
    for (int sample = 0; sample < settings.samples.count; ++sample) {
      Scratch own(1, nullptr, 0, models + sample * model_bytes);
      LinearModel linear = lay_out(own);
      body(sample, linear);
    }
  }

  CF_INLINE void move_by_total(Team team) const {
    each(team, size(), [&](int k) CF_LAMBDA { moved[k] = trained[k] + total[k] / settings.samples.count; });
    each_lanes(team, pool_size, [&](int i) CF_LAMBDA { store(scores + i, pool.evaluate(moved, i)); });
  }
};

}  // namespace cfrec::CFREC_LEVEL
