// The user's vector without given interactions (what-if), or for a history never trained on (fold-in).
#pragma once

#include "core/refit/descent.h"

namespace cfrec::CFREC_LEVEL {

struct RefitVector {
  static constexpr Occupancy kOccupancy{.teams = 4, .groups = 4};
  static constexpr bool kSharesWork = true;

  Problem problem;
  const float *item_leverage, *item_variance, *item_feedback;
  const uint8_t* absent;  // by interaction; may be null
  float* moved;
  Schedule schedule;
  int rounds;  // each builds the system anew where the last one ended
  float reach;
  bool anchored;
  bool whole_system;  // precondition with the absent rows too, as the search does, to end where it ends

  explicit RefitVector(const Arguments& args)
      : problem(args),
        item_leverage(args.pointer<float>("item_leverage")),
        item_variance(args.pointer<float>("item_variance")),
        item_feedback(args.pointer<float>("item_feedback")),
        absent(args.pointer<uint8_t>("absent")),
        moved(args.pointer<float>("moved")),
        schedule(Schedule::read(args, 0)),
        rounds(args.number("rounds")),
        reach(args.number("reach")),
        anchored(args.number("anchored")),
        whole_system(args.number("whole_system")) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  struct Work {
    Descent descent;
    AdaptedLoss loss;
    Rows rows;
    Cholesky factor;
    Matrix spare;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int length) const {
    const int size = problem.head.size, rows = length * problem.per;
    Work work{Descent(scratch, problem.head, rows), AdaptedLoss(scratch, rows), Rows(scratch, problem, rows),
              Cholesky(scratch, size), scratch.matrix(size, size)};
    work.descent.take_matrices(scratch, problem.head, rows);
    return work;
  }

  CF_FUNCTION void run(Team team, Work& work, int64_t user) const {
    const int size = problem.head.size;
    const int64_t begin = problem.begin[user];
    Rows& rows = work.rows;
    const AdaptedLoss& loss = work.loss;
    rows.gather_all(team, user, nullptr, 0);
    for (int round = 0; round < rounds; ++round) {
      rows.linearise(team, rows.vector, problem.relu(schedule.softness));
      loss.begin(team, rows, item_leverage ? item_leverage + begin * problem.per : nullptr);
      loss.feed_back(team, rows, item_feedback, user);
      if (absent)
        each(team, rows.count, [&](int r) CF_LAMBDA { loss.present[r] = !absent[begin + r / problem.per]; });
      const int interactions =
          int(sum(team, rows.count,
                  [&](int r) CF_LAMBDA { return before(r, rows.count, load(loss.present + r)); })) /
          problem.per;
      float* weight = work.descent.pull;
      each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
        store(weight + r, (whole_system ? splat(1.f) : load(loss.present + r)) *
                              loss.give_at(schedule.adaptation, r) * load(rows.bend + r));
      });
      problem.start_system(team, work.factor.u);
      rows.add_to(team, work.factor.u, weight);
      const float penalty = problem.penalty(whole_system ? problem.length[user] : interactions);
      loss.weaken(team, rows, work.factor.u, penalty, whole_system);
      work.factor.factor(team, work.factor.u, penalty + problem.damping);
      work.factor.invert(team, work.descent.inverse, work.spare);
      work.descent.kinks.begin(team, rows, user, item_variance, schedule.yielding,
                               schedule.later_relu(problem));
      work.descent.run(team, rows, loss, schedule, interactions, anchored);
      work.descent.within_reach(team, rows.vector, size, reach, rows.vector);
    }
    copy(team, moved + user * size, rows.vector, size);
  }
};

}  // namespace cfrec::CFREC_LEVEL
