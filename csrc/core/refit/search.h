// Refit's search: for each goal, grow a set greedily until the estimate accepts it, then prune it.
// The smallest accepted set wins. Failing that, the set with the largest positive lead is `weak`. On a
// network, whose margins differ much more, it is the largest for its margin.
//
// pool: [users][pool] items, the explained one's rivals best first, negative past a user's last.
// Without `subject` the goals are to put one of slots 1 to k − 1 first; with it, to push that slot out of the
// top k.
#pragma once

#include "core/answer.h"
#include "core/refit/estimate.h"

namespace cfrec::CFREC_LEVEL {

template <class Estimate>
struct RefitSearch {
  static constexpr bool kExact = Estimate::kExact;
  static constexpr Occupancy kOccupancy{.teams = 4, .groups = 4};
  static constexpr bool kSharesWork = true;

  typename Estimate::Settings settings;
  Answers answers;
  const int32_t *pool, *subject;
  float *moved, *surplus, *change;
  int pool_capacity, k;

  explicit RefitSearch(const Arguments& args)
      : settings(args),
        answers(args),
        pool(args.pointer<int32_t>("pool")),
        subject(args.pointer<int32_t>("subject")),
        moved(args.pointer<float>("moved")),
        surplus(args.pointer<float>("surplus")),
        change(args.pointer<float>("change")),
        pool_capacity(args.size("pool", 1)),
        k(args.number("k")) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  struct Work {
    int32_t *chosen, *best_set;
    float *removable, *open, *best_state, *promise;
    Estimate estimate;
    int size = 0;
    int best_size = 0, best_goal = 0;
    Verdict best{0.f, -kInfinity};
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int length) const {
    const int limit = answers.size_limit(length);
    return {scratch.take<int32_t>(limit),
            scratch.take<int32_t>(kExact ? 0 : limit),
            scratch.take(length),
            scratch.take(length),
            scratch.take(settings.problem.head.size),
            scratch.take(k),
            Estimate(scratch, settings, length, pool_capacity, limit)};
  }

  CF_FUNCTION void run(Team team, Work& work, int64_t user) const {
    const int length = work.estimate.length;
    const int32_t* own = pool + user * pool_capacity;
    int items = pool_capacity;
    while (items > 0 && own[items - 1] < 0) --items;
    if (items < (subject ? k + 1 : 2)) return answers.put(team, user, kNoCandidates);
    if (length == 0) return answers.put(team, user, kNoHistory);
    if (!work.estimate.begin(team, user, own, items)) return answers.put(team, user, kFailed);
    answers.mark_removable(team, work.removable, settings.problem.begin[user], length);

    const int goals = subject ? 1 : least(k, items) - 1;
    const auto goal = [&](int i) CF_LAMBDA {
      return subject ? Goal::push_out(items, subject[user], k) : Goal::put_first(items, i + 1);
    };
    // Refits are dear, so the linear model first says which goals look easiest.
    int easiest = answers.size_limit(length);
    for (int i = 0; i < goals; ++i) {
      const int size =
          kExact || goals == 1
              ? 0
              : linear_size(team, work, goal(i), least<int>(2 * easiest + 2, answers.size_limit(length)));
      easiest = least(easiest, size);
      once(team, [&]() CF_LAMBDA { work.promise[i] = -float(size); });
    }
    bool at_limit = false;
    // A last turn takes up a weak set again, which may rest on a rough refit.
    for (int turn = 0; turn < goals + confirms(); ++turn) {
      const bool is_last = turn == goals;
      const Best next = arg_max(
          team, goals, [&](int i) CF_LAMBDA { return before(i, goals, load(work.promise + i), -kInfinity); });
      // A goal that takes as many even on the linear model hardly ever ends with a smaller set.
      if (work.best.accepted() && -next.value >= work.best_size) break;
      if (is_last && work.best_size == 0) break;
      if (!is_last) once(team, [&]() CF_LAMBDA { work.promise[next.position] = -kInfinity; });
      pursue(team, work, user, goal(is_last ? work.best_goal : next.position), is_last);
      at_limit |= work.size == answers.max_size && work.size < length - 1;
    }
    if (work.best_size == 0) return answers.put(team, user, at_limit ? kAtLimit : kNone);
    work.estimate.vector_of(team, work.best_state, moved + user * settings.problem.head.size);
    once(team, [&]() CF_LAMBDA { surplus[user] = work.best.surplus, change[user] = work.best.change; });
  }

 private:
  // Refits run when the linear model comes close, or, as it drifts from them, after this many removals or a
  // quarter of the set.
  static constexpr int kPatience = 3;
  // A set that the final refit turns down may grow so many times.
  static constexpr int kRepairs = 3;
  // Pruning ends after this many interactions turned out to be needed. On a network, growing
  // strays more, so it takes twice as many.
  static constexpr int kFailedReturns = 3;
  // With a set in hand, a goal is given up if its best removal, this much stronger and repeated up to the
  // limit, would fall short. That changed no set of MF on four data sets; 1 changed up to 1.3%.
  static constexpr float kHope = 1.5f;
  static constexpr float kNeeded = -1.f;  // their mark in `open`

  CF_INLINE void start_over(Team team, Work& work) const {
    agree(team, work.size, 0);
    work.estimate.reset(team);
    each_lanes(team, work.estimate.length,
               [&](int j) CF_LAMBDA { store(work.open + j, load(work.removable + j)); });
  }

  CF_FUNCTION bool remove_next(Team team, Work& work, const Goal& goal, float least_gain = 0.f) const {
    const Best next = work.estimate.best_removal(team, goal, work.open);
    if (!(next.value > least_gain)) return false;
    work.estimate.toggle(team, next.position, 1.f);
    once(team, [&]() CF_LAMBDA { work.open[next.position] = 0.f, work.chosen[work.size] = next.position; });
    agree(team, work.size, work.size + 1);
    return true;
  }

  // The size at which the linear model alone accepts a set, or limit + 1.
  CF_INLINE int linear_size(Team team, Work& work, const Goal& goal, int limit) const {
    start_over(team, work);
    while (work.size < limit && remove_next(team, work, goal)) {
      if (work.estimate.guess(team, goal).accepted()) return work.size;
    }
    return limit + 1;
  }

  CF_INLINE bool is_network() const { return !kExact && settings.problem.head.first > 0; }
  CF_INLINE bool confirms() const { return !kExact && settings.has_rough; }

  enum class Phase { kGrowing, kPruning, kConfirming };

  // Grows a set until it is accepted, then lets its least useful interactions return while it stays so.
  // A search finds the errors of the refit that guides it, so on a network a longer one has the last word.
  // The phases share one loop, because a GPU gets a copy of the refit's code for each call of it.
  CF_FUNCTION void pursue(Team team, Work& work, int64_t user, const Goal& goal, bool resumes) const {
    const int limit = work.best.accepted() ? work.best_size - 1 : answers.size_limit(work.estimate.length);
    if (limit == 0) return;
    start_over(team, work);
    if (!kExact && resumes) resume_best(team, work);
    Phase phase = resumes ? Phase::kConfirming : Phase::kGrowing;
    for (int failures = 0;;) {
      const bool grows = phase == Phase::kGrowing || (phase == Phase::kConfirming && failures > 0);
      const bool prunes =
          phase == Phase::kPruning && work.size > 1 && failures < (is_network() ? 2 : 1) * kFailedReturns;
      if (grows && (work.size == limit || failures > kRepairs)) return;
      if constexpr (!kExact) {
        if (grows || prunes) work.estimate.catch_up(team);
      }
      Spare spare = prunes ? least_useful(team, work, goal) : Spare{};
      if (grows && !grow(team, work, goal, limit, spare.guessed)) return;
      if (phase == Phase::kPruning &&
          (spare.interaction < 0 || (is_network() && !spare.guessed.is_close()))) {
        if (!confirms()) return;
        phase = Phase::kConfirming, failures = 0, spare = {};
      }
      const bool is_rough = confirms() && phase != Phase::kConfirming;
      Verdict verdict = spare.guessed;
      if constexpr (!kExact) verdict = work.estimate.refit(team, goal, spare.interaction, is_rough);
      if (phase == Phase::kPruning && !verdict.accepted()) {
        once(team, [&]() CF_LAMBDA { work.open[spare.interaction] = kNeeded; });
        ++failures;
        continue;
      }
      if (phase == Phase::kPruning) let_return(team, work, spare);
      const bool is_better = is_network()
                                 ? verdict.lead > 0.f && verdict.in_margins() > work.best.in_margins()
                                 : verdict.lead > work.best.lead;
      if (verdict.accepted() ? !is_rough : !work.best.accepted() && is_better)
        keep(team, work, user, goal, verdict);
      if (phase == Phase::kConfirming && verdict.accepted()) return;
      failures += phase == Phase::kConfirming;
      if (verdict.accepted()) phase = Phase::kPruning;
      if constexpr (!kExact) work.estimate.follow_refit(team);
    }
  }

  // Takes the best set out of the running, and makes it the one in hand.
  CF_INLINE void resume_best(Team team, Work& work) const {
    if constexpr (!kExact) {
      for (int i = 0; i < work.best_size; ++i) work.estimate.mark(team, work.best_set[i], 1.f);
    }
    each(team, work.best_size,
         [&](int i) CF_LAMBDA { work.chosen[i] = work.best_set[i], work.open[work.best_set[i]] = 0.f; });
    agree(team, work.size, work.best_size);
    agree(team, work.best_size, 0), agree(team, work.best, {0.f, -kInfinity});
  }

  // Removes interactions until the set is worth judging. False if it never is.
  CF_INLINE bool grow(Team team, Work& work, const Goal& goal, int limit, Verdict& guessed) const {
    for (const int judged = work.size; work.size < limit;) {
      const float lacking = kExact && work.best.accepted() ? -work.estimate.guess(team, goal).surplus : 0.f;
      const bool stuck = !remove_next(team, work, goal, most(lacking, 0.f) / (kHope * (limit - work.size)));
      if (work.size == judged) return false;
      guessed = work.estimate.guess(team, goal);
      if constexpr (kExact) return true;
      const bool close = is_network() ? guessed.is_close() : guessed.surplus > -work.estimate.margin.base;
      const bool overdue = work.size - judged >= most(kPatience, is_network() ? judged / 4 : 0) ||
                           (!work.best.accepted() && (stuck || work.size == limit));
      if (close || overdue || stuck) return close || overdue;
    }
    return false;
  }

  struct Spare {
    int place = -1, interaction = -1;
    Verdict guessed{0.f, kExact ? 0.f : -kInfinity};
  };

  CF_INLINE Spare least_useful(Team team, Work& work, const Goal& goal) const {
    Spare spare;
    for (int i = 0; i < work.size; ++i) {
      const int interaction = work.chosen[i];
      if (work.open[interaction] == kNeeded) continue;
      const Verdict without = work.estimate.guess_return(team, goal, interaction);
      if (without.surplus > spare.guessed.surplus) spare = {i, interaction, without};
    }
    return spare;
  }

  CF_INLINE void let_return(Team team, Work& work, const Spare& spare) const {
    work.estimate.toggle(team, spare.interaction, -1.f);
    agree(team, work.size, work.size - 1);
    once(team, [&]() CF_LAMBDA {
      for (int i = spare.place; i < work.size; ++i) work.chosen[i] = work.chosen[i + 1];
    });
  }

  CF_INLINE void keep(Team team, Work& work, int64_t user, const Goal& goal, Verdict verdict) const {
    agree(team, work.best, verdict), agree(team, work.best_size, work.size);
    if constexpr (!kExact) {
      agree(team, work.best_goal, goal.slot - 1);
      each(team, work.size, [&](int i) CF_LAMBDA { work.best_set[i] = work.chosen[i]; });
    }
    copy(team, work.best_state, work.estimate.state(), settings.problem.head.size);
    answers.put(team, user, verdict.accepted() ? kFound : kWeak, work.chosen, work.size, goal.slot,
                verdict.lead);
  }
};

}  // namespace cfrec::CFREC_LEVEL
