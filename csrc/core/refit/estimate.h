// What the pool's scores would be without a set of interactions: always by the linear model, and on request
// by refits. kExact is for quadratic problems, where the linear model already is the refit.
#pragma once

#include "core/refit/descent.h"
#include "core/refit/exposure.h"
#include "core/refit/linear.h"

namespace cfrec::CFREC_LEVEL {

struct RefitSettings {
  Problem problem;
  const float *item_leverage, *item_variance, *item_feedback;
  const int64_t* leverage_begin;
  Schedule schedule, rough;  // the second guides the search, and the first has the last word
  bool has_rough, anchored;
  const float* margins;
  float temperature, overshoot, reach;

  explicit RefitSettings(const Arguments& args)
      : problem(args),
        item_leverage(args.pointer<float>("item_leverage")),
        item_variance(args.pointer<float>("item_variance")),
        item_feedback(args.pointer<float>("item_feedback")),
        leverage_begin(args.pointer<int64_t>("leverage_begin")),
        schedule(Schedule::read(args, 0)),
        rough(Schedule::read(args, args.size("schedules", 0) - 1)),
        has_rough(args.size("schedules", 0) == 2),
        anchored(args.number("anchored")),
        margins(args.pointer<float>("margins")),
        temperature(args.number("temperature")),
        overshoot(args.number("overshoot")),
        reach(args.number("reach")) {
    if (!leverage_begin) leverage_begin = problem.begin;
  }
};

template <bool kIsExact>
struct Estimate {
  using Settings = RefitSettings;
  static constexpr bool kExact = kIsExact;

  const RefitSettings& settings;
  int length, absent = 0;
  bool at_trained_vector = true;
  const float* due = nullptr;  // where `catch_up` has to linearise
  float amplification = 1.f;
  // Lengths in A: the kinks' hold on the trained vector, the last refit's move, and that to the linear model.
  float roughness = 0.f, refit_move = 0.f, origin_move = 0.f;
  Margin margin{};
  float *trained_scores, *pool_work, *amplified, *moved;
  float* optimum;  // of the last refit. `moved` is as much of it as retraining reaches
  Exposure exposure;
  LinearModel linear;
  Descent descent;
  AdaptedLoss loss;
  Rows rows;
  Cholesky factor;
  Matrix pool_z;  // the pool's whitened Jacobians after a refit

  // The hottest arrays come first, to get the fast memory.
  CF_ANYWHERE Estimate(Scratch& scratch, const RefitSettings& settings, int length, int pool, int largest_set)
      : settings(settings),
        length(length),
        trained_scores(scratch.take(pool)),
        pool_work(scratch.take(pool)),
        amplified(scratch.take(pool)),
        moved(scratch.take(size())),
        optimum(scratch.take(kExact ? 0 : size())),
        exposure(scratch, kExact ? 0 : pool),
        linear(scratch, size(), length * per(), pool, 3 * largest_set * per()),
        descent(scratch, settings.problem.head, length * per()),
        loss(scratch, length * per()),
        rows(scratch, settings.problem, length * per(), pool),
        factor(scratch, size()),
        pool_z(scratch.matrix(kExact ? 0 : size(), pool)) {
    if (!kExact) descent.take_matrices(scratch, settings.problem.head, length * per());
    linear.directions = scratch.matrix(3 * largest_set * per(), size());
    linear.z =
        kExact ? rows.columns.jacobian() : scratch.matrix(size(), most(size(), linear.first_pool + pool));
  }

  CF_ANYWHERE int size() const { return settings.problem.head.size; }
  CF_ANYWHERE bool is_network() const { return !kExact && settings.problem.head.first > 0; }
  CF_ANYWHERE int per() const { return kExact ? 1 : settings.problem.per; }

  // False if the numbers broke down.
  CF_FUNCTION bool begin(Team team, int64_t user, const int32_t* pool, int pool_size) {
    agree(team, linear.pool, pool_size);
    agree(team, margin, Margin::of(settings.margins, user));
    rows.gather_all(team, user, pool, pool_size);
    rows.linearise(team, rows.vector, relu(), pool_size);
    copy(team, trained_scores, rows.columns.score + linear.first_pool, pool_size);
    loss.begin(
        team, rows,
        settings.item_leverage ? settings.item_leverage + settings.leverage_begin[user] * per() : nullptr);
    if (kExact && settings.item_variance) find_amplification(team, user);
    if constexpr (!kExact) loss.feed_back(team, rows, settings.item_feedback, user);
    const float condition = factor_system(team);
    if constexpr (!kExact) {
      descent.kinks.begin(team, rows, user, settings.item_variance, settings.schedule.yielding,
                          settings.schedule.later_relu(settings.problem));
      if (is_network() && !settings.anchored) find_roughness(team);
      factor.invert(team, descent.inverse, linear.z);
    }
    linear.begin(team, factor, rows.columns);
    return is_finite(condition) && is_finite(dot(linear.value, linear.value, rows.count));
  }

  // Back to the whole history.
  CF_FUNCTION void reset(Team team) {
    agree(team, absent, 0);
    if constexpr (!kExact) {
      fill(team, loss.present, rows.count, 1.f);
      agree(team, due, at_trained_vector ? nullptr : rows.vector);
    }
    linear.rewind(team);
  }

  // Removes an interaction (sign +1) or lets it return (sign −1).
  CF_INLINE void toggle(Team team, int interaction, float sign) {
    for (int i = 0; i < per(); ++i) linear.toggle(team, interaction * per() + i, sign);
    mark(team, interaction, sign);
  }

  // The same for the refits alone.
  CF_INLINE void mark(Team team, int interaction, float sign) {
    agree(team, absent, absent + int(sign));
    if constexpr (kExact) return;
    each(team, per(), [&](int i) CF_LAMBDA { loss.present[interaction * per() + i] = sign < 0.f; });
  }

  // The open interaction whose removal does most for the goal.
  CF_FUNCTION Best best_removal(Team team, const Goal& goal, const float* open) const {
    if (is_network()) guess(team, goal);
    goal.soft_gradient(
        team, is_network() ? exposure.handicapped : less_favourable(team, goal, linear.scores(), absent),
        settings.temperature, pool_work);
    linear.set_objective(team, pool_work);
    if (per() > 1)
      each_lanes(team, rows.count, [&](int r) CF_LAMBDA { store(descent.pull + r, linear.gain(r)); });
    return arg_max(team, length, [&](int j) CF_LAMBDA {
      const auto owned = [&](int lane) CF_LAMBDA {
        return settings.problem.owned_sum(descent.pull, least(j + lane, length - 1));
      };
      const Lanes gain = per() > 1 ? per_lane(owned) : linear.gain(j);
      return load(open + j) > 0.f ? gain : splat(-kInfinity);
    });
  }

  CF_INLINE Verdict guess(Team team, const Goal& goal) const {
    return weigh(team, goal, linear.scores(), absent);
  }

  CF_FUNCTION Verdict guess_return(Team team, const Goal& goal, int interaction) const {
    copy(team, pool_work, linear.scores(), linear.pool);
    for (int i = 0; i < per(); ++i) linear.preview_return(team, interaction * per() + i, pool_work);
    return weigh(team, goal, pool_work, absent - 1);
  }

  // Judges the set by solving the problem again. An interaction that is `returning` (or −1) counts as
  // present. Retraining may stop short of the optimum, so a set has to win both there and at the optimum
  // itself.
  CF_FUNCTION Verdict refit(Team team, const Goal& goal, int returning, bool is_rough) {
    const Columns& columns = rows.columns;
    const float* scores = columns.score + linear.first_pool;
    if (returning >= 0) mark(team, returning, -1.f);
    const int set_size = absent;
    const Margin own = margin.for_size(set_size);
    const Schedule schedule = is_rough ? settings.rough : settings.schedule;
    agree(team, refit_move, descent.run(team, rows, loss, schedule, length - absent, settings.anchored));
    if (returning >= 0) mark(team, returning, 1.f);
    copy(team, optimum, descent.point, size());
    descent.within_reach(team, rows.vector, size(), settings.reach, moved);
    if (is_rough || !is_network()) {
      score_pool(team, moved);
      copy(team, pool_work, scores, linear.pool);
      const Verdict verdict = weigh(team, goal, scores, set_size);
      return is_finite(verdict.surplus) ? verdict : Verdict{};
    }
    columns.linearise(team, moved, relu(), linear.columns(), linear.first_pool);
    factor.whiten(team, columns.jacobian().from(0, linear.first_pool), pool_z, linear.pool,
                  [](int, Lanes) CF_LAMBDA {});
    exposure.measure(team, goal, pool_z, size());
    const Verdict verdict = exposure.judge(team, goal, scores, refit_move + roughness, own);
    if (!is_finite(verdict.surplus)) return {};
    copy(team, pool_work, scores, linear.pool);
    if (!is_finite(settings.reach) || verdict.lead <= 0.f) return verdict;

    score_pool(team, optimum);
    const Verdict settled = exposure.judge(team, goal, scores, refit_move + roughness, own);
    if (settled.surplus >= verdict.surplus) return verdict;
    copy(team, pool_work, scores, linear.pool);
    return {verdict.lead, settled.surplus, settled.change};
  }

  // Lets the linear model continue from the last `refit`, and from its less favourable scores.
  CF_INLINE void follow_refit(Team team) { agree(team, due, optimum); }

  // Does what `reset` and `follow_refit` have put off, since often the search ends first.
  CF_FUNCTION void catch_up(Team team) {
    if (!due) return;
    agree(team, at_trained_vector, due == rows.vector);
    agree(team, origin_move, at_trained_vector ? 0.f : refit_move);
    rows.linearise(team, due, relu(), linear.pool);
    factor_system(team);
    linear.begin(team, factor, rows.columns);
    if (!at_trained_vector) copy(team, linear.scores(), pool_work, linear.pool);
    agree(team, due, nullptr);
  }

  // `state` is what `vector_of` needs to give the vector of the last set judged.
  CF_INLINE const float* state() const { return kExact ? linear.move : moved; }
  CF_INLINE void vector_of(Team team, float* saved_state, float* out) const {
    if constexpr (kExact) factor.backward(team, saved_state);
    each(team, size(), [&](int k) CF_LAMBDA { out[k] = saved_state[k] + (kExact ? rows.vector[k] : 0.f); });
  }

 private:
  // When the vector moves, each residual turns its item's factors after it, which draws the vector further.
  // That cancels about Σ slope²·item_variance of λ, so a real retraining moves further than the user problem
  // does.
  CF_INLINE void find_amplification(Team team, int64_t user) {
    const int32_t* items = settings.problem.rows + settings.problem.begin[user];
    const float cancelled = sum(team, length, [&](int r) CF_LAMBDA {
      const Lanes slope = load(rows.slope + r);
      return slope * slope * per_lane([&](int lane) CF_LAMBDA {
               return settings.item_variance[items[least(r + lane, length - 1)]];
             });
    });
    const float share = cancelled / settings.problem.penalty(length);
    // No optimum has all of λ cancelled, so such weights are not one, and the argument does not apply.
    if (share < 1.f) agree(team, amplification, 1.f / most(1.f - settings.overshoot * share, 0.25f));
  }

  // A set has to win both at the user problem's solution and at the amplified one, where a third item may
  // lead.
  CF_INLINE const float* less_favourable(Team team, const Goal& goal, const float* scores,
                                         int set_size) const {
    if (amplification == 1.f) return scores;
    each_lanes(team, linear.pool, [&](int i) CF_LAMBDA {
      const Lanes trained = load(trained_scores + i);
      store(amplified + i, trained + amplification * (load(scores + i) - trained));
    });
    const Margin own = margin.for_size(set_size);
    return goal.judge(amplified, trained_scores, own).surplus <
                   goal.judge(scores, trained_scores, own).surplus
               ? amplified
               : scores;
  }

  CF_INLINE void score_pool(Team team, const float* vector) const {
    const Columns& columns = rows.columns;
    columns.head.lift_vector(team, vector, columns.lifted);
    each_lanes(team, linear.pool, [&](int i) CF_LAMBDA { columns.evaluate(vector, linear.first_pool + i); });
  }

  // A converged network rests on kinks, where its gradient does not vanish. Any removal may shake it loose.
  CF_INLINE void find_roughness(Team team) {
    const Problem& problem = settings.problem;
    float* gradient = descent.gradient;
    each_lanes(team, size(), [&](int k) CF_LAMBDA {
      store(gradient + k, problem.prior_times(rows.vector, problem.penalty(length), k));
    });
    weigh_rows(team, rows.columns.jacobian(), size(), rows.count, rows.slope, gradient, true);
    factor.forward(team, gradient);
    agree(team, roughness, 2.f * sqrtf(dot(gradient, gradient, size())));
  }

  // The amplified move is part of the safety margin: without it, a set that flips the item is still `weak`.
  CF_INLINE Verdict weigh(Team team, const Goal& goal, const float* scores, int set_size) const {
    const Margin own = margin.for_size(set_size);
    if (is_network()) {
      exposure.measure(team, goal, linear.z.from(0, linear.first_pool), size());
      const float move = origin_move + sqrtf(dot(linear.move, linear.move, size()));
      return exposure.judge(team, goal, scores, move + roughness, own);
    }
    const float* worse = less_favourable(team, goal, scores, set_size);
    const Verdict verdict = goal.judge(worse, trained_scores, own);
    if (worse == scores) return verdict;
    return {goal.judge(scores, trained_scores, own).lead, verdict.surplus, verdict.change};
  }

  CF_INLINE ReluSlope relu() const { return settings.problem.relu(settings.schedule.softness); }

  // Hands the linearised rows to the linear model, and factors the system of those present.
  CF_FUNCTION float factor_system(Team team) const {
    const Problem& problem = settings.problem;
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      const Lanes give = loss.give_at(settings.schedule.adaptation, r),
                  trained = load(loss.trained_slope + r);
      store(linear.start_value + r, trained + give * (load(rows.slope + r) - trained));
      store(linear.weight + r, give * load(rows.bend + r));
      store(descent.pull + r, give * load(rows.bend + r) * load(loss.present + r));
    });
    problem.start_system(team, factor.u);
    rows.add_to(team, factor.u, descent.pull);
    if constexpr (!kExact) loss.weaken(team, rows, factor.u, problem.penalty(length - absent), false);
    return factor.factor(team, factor.u, problem.penalty(length - absent) + problem.damping);
  }
};

}  // namespace cfrec::CFREC_LEVEL
