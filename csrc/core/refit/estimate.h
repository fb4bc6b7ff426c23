// What the pool's scores would be without a set of interactions: always by the linear model, and on request
// by refits. kExact is for quadratic problems, where the linear model already is the refit.
#pragma once

#include "core/refit/descent.h"
#include "core/refit/goal.h"
#include "core/refit/linear.h"

namespace cfrec::CFREC_LEVEL {

struct RefitSettings {
  Problem problem;
  const float *item_leverage, *item_variance;
  const int64_t* leverage_begin;
  Schedule schedules[2];
  int schedule_count;
  bool anchored;
  const float* margins;
  float temperature, overshoot;

  explicit RefitSettings(const Arguments& args)
      : problem(args),
        item_leverage(args.pointer<float>("item_leverage")),
        item_variance(args.pointer<float>("item_variance")),
        leverage_begin(args.pointer<int64_t>("leverage_begin")),
        schedules{Schedule::read(args, 0), Schedule::read(args, args.size("schedules", 0) - 1)},
        schedule_count(args.size("schedules", 0)),
        anchored(args.number("anchored")),
        margins(args.pointer<float>("margins")),
        temperature(args.number("temperature")),
        overshoot(args.number("overshoot")) {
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
  Margin margin{};
  float *trained_scores, *pool_work, *amplified, *moved;
  float *origin, *predicted;  // where the linear model was made, and where it puts the vector
  LinearModel linear;
  Descent descent;
  AdaptedLoss loss;
  Rows rows;
  Cholesky factor;

  // The hottest arrays come first, to get the fast memory.
  CF_ANYWHERE Estimate(Scratch& scratch, const RefitSettings& settings, int length, int pool, int largest_set)
      : settings(settings),
        length(length),
        trained_scores(scratch.take(pool)),
        pool_work(scratch.take(pool)),
        amplified(scratch.take(pool)),
        moved(scratch.take(size())),
        origin(scratch.take(kExact ? 0 : size())),
        predicted(scratch.take(kExact ? 0 : size())),
        linear(scratch, size(), length * per(), pool, 3 * largest_set * per()),
        descent(scratch, settings.problem.head, length * per()),
        loss(scratch, length * per()),
        rows(scratch, settings.problem, length * per(), pool),
        factor(with_inverse(scratch), size()) {
    linear.directions = scratch.matrix(3 * largest_set * per(), size());
    linear.z =
        kExact ? rows.columns.jacobian() : scratch.matrix(size(), most(size(), linear.first_pool + pool));
  }

  CF_ANYWHERE int size() const { return settings.problem.head.size; }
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
    const float condition = factor_system(team);
    if constexpr (!kExact) {
      copy(team, origin, rows.vector, size());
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

  // The open interaction whose removal does most for the goal.
  CF_FUNCTION Best best_removal(Team team, const Goal& goal, const float* open) const {
    goal.soft_gradient(team, less_favourable(team, goal, linear.scores(), absent), settings.temperature,
                       pool_work);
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

  // The worse verdict of the refits. The second is spared if the first neither accepts the set nor gives it
  // a lead above `lead_worth_knowing`. An interaction that is `returning` (or −1) counts as present.
  CF_FUNCTION Verdict refit(Team team, const Goal& goal, float lead_worth_knowing, int returning) {
    if (returning >= 0) mark(team, returning, -1.f);
    // The first refit only has to correct the linear model. The second starts afresh, to stay independent.
    linear.move_with(team, returning, per(), predicted);
    factor.backward(team, predicted);
    each_lanes(team, size(),
               [&](int k) CF_LAMBDA { store(predicted + k, load(predicted + k) + load(origin + k)); });
    const Columns& columns = rows.columns;
    Verdict verdict{kInfinity, kInfinity};
    for (int i = 0; i < settings.schedule_count && (verdict.accepted() || verdict.lead > lead_worth_knowing);
         ++i) {
      descent.run(team, rows, loss, settings.schedules[i], length - absent, settings.anchored,
                  i ? nullptr : predicted);
      if (i == 0) copy(team, moved, descent.point, size());
      columns.head.lift_vector(team, descent.point, columns.lifted);
      each_lanes(team, linear.pool,
                 [&](int r) CF_LAMBDA { columns.evaluate(descent.point, linear.first_pool + r); });
      const Verdict own =
          goal.judge(columns.score + linear.first_pool, trained_scores, margin.for_size(absent));
      if (i == 0 || own.surplus < verdict.surplus)
        copy(team, pool_work, columns.score + linear.first_pool, linear.pool);
      verdict = is_finite(own.surplus) ? verdict.worse(own) : Verdict{};
    }
    if (returning >= 0) mark(team, returning, 1.f);
    return verdict;
  }

  // Lets the linear model continue from the last `refit`, and from its less favourable scores.
  CF_INLINE void follow_refit(Team team) { agree(team, due, moved); }

  // Does what `reset` and `follow_refit` have put off, since often the search ends first.
  CF_FUNCTION void catch_up(Team team) {
    if (!due) return;
    agree(team, at_trained_vector, due == rows.vector);
    copy(team, origin, due, size());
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
  CF_ANYWHERE Scratch& with_inverse(Scratch& scratch) {
    descent.inverse = scratch.matrix(kExact ? 0 : size(), size());
    return scratch;
  }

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

  // The amplified move is part of the safety margin: without it, a set that flips the item is still `weak`.
  CF_INLINE Verdict weigh(Team team, const Goal& goal, const float* scores, int set_size) const {
    const Margin own = margin.for_size(set_size);
    const float* worse = less_favourable(team, goal, scores, set_size);
    const Verdict verdict = goal.judge(worse, trained_scores, own);
    if (worse == scores) return verdict;
    return {goal.judge(scores, trained_scores, own).lead, verdict.surplus, verdict.change};
  }

  CF_INLINE ReluSlope relu() const { return settings.problem.relu(settings.schedules[0].softness); }

  CF_INLINE void mark(Team team, int interaction, float sign) {
    agree(team, absent, absent + int(sign));
    if constexpr (kExact) return;
    each(team, per(), [&](int i) CF_LAMBDA { loss.present[interaction * per() + i] = sign < 0.f; });
  }

  // Hands the linearised rows to the linear model, and factors the system of those present.
  CF_FUNCTION float factor_system(Team team) const {
    const Problem& problem = settings.problem;
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      const Lanes give = loss.give_at(settings.schedules[0].adaptation, r),
                  trained = load(loss.trained_slope + r);
      store(linear.start_value + r, trained + give * (load(rows.slope + r) - trained));
      store(linear.weight + r, give * load(rows.bend + r));
      store(descent.pull + r, give * load(rows.bend + r) * load(loss.present + r));
    });
    problem.start_system(team, factor.u);
    rows.add_to(team, factor.u, descent.pull);
    return factor.factor(team, factor.u, problem.penalty(length - absent) + problem.damping);
  }
};

}  // namespace cfrec::CFREC_LEVEL
