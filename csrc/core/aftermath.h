// What the whole catalogue says about each user's set, once a search has answered from its pool.
#pragma once

#include "core/answer.h"
#include "core/head.h"
#include "core/refit/goal.h"

namespace cfrec::CFREC_LEVEL {

// named[user] = the score of the explained item, and the highest of the removed ones (−∞ without a set).
struct NamedScores {
  static constexpr Occupancy kOccupancy{.teams = 12, .groups = 1};

  Head head;
  FeatureTable table;
  const float* vectors;
  const int32_t *history, *item, *removed, *size;
  const int64_t *begin, *length, *room;
  float* named;
  int64_t removed_count;

  explicit NamedScores(const Arguments& args)
      : head(args),
        table(args),
        vectors(args.pointer<float>("vectors")),
        history(args.pointer<int32_t>("rows")),
        item(args.pointer<int32_t>("item")),
        removed(args.pointer<int32_t>("removed")),
        size(args.pointer<int32_t>("size")),
        begin(args.pointer<int64_t>("begin")),
        length(args.pointer<int64_t>("length")),
        room(args.pointer<int64_t>("room")),
        named(args.pointer<float>("named")),
        removed_count(args.size("removed", 0)) {}

  Queue queue(const Arguments& args) const { return {args.size("vectors", 0)}; }

  struct Work {
    float* vector;
    int32_t* rows;
    Columns columns;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int) const {
    return {scratch.take(head.size), scratch.take<int32_t>(kLanes), Columns(scratch, head, kLanes)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t user) const {
    copy(team, work.vector, vectors + user * head.size, head.size);
    head.lift_vector(team, work.vector, work.columns.lifted);
    const int count = 1 + most<int64_t>(0, least<int64_t>(size[user], removed_count - room[user]));
    float of_item = 0.f, highest = -kInfinity;
    for (int done = 0; done < count; done += kLanes) {
      const int now = least(kLanes, count - done);
      each(team, now, [&](int i) CF_LAMBDA {
        const uint32_t position = done + i ? removed[room[user] + done + i - 1] : -1;
        work.rows[i] = position < length[user] ? history[begin[user] + position] : item[user];
      });
      work.columns.gather(team, table, work.rows, nullptr, now);
      each_lanes(team, now, [&](int r) CF_LAMBDA { work.columns.evaluate(work.vector, r); });
      if (done == 0) of_item = work.columns.score[0];
      for (int i = done == 0; i < now; ++i) highest = most(highest, work.columns.score[i]);
    }
    once(team, [&]() CF_LAMBDA { named[2 * user] = of_item, named[2 * user + 1] = highest; });
  }
};

// Names each replacement, and tells how the set works. A thread for each user.
//
// leaders, scores: the best items without the set. An outsider is a leader that the pool lacks.
// pool_scores, leaders_before: the scores with the set, of the first slots and of the first `rank` leaders.
// With a subject, the replacement is the first item that has entered the top k, and a set needs one.
// An `exact` search's is the leader. Otherwise an outsider that comes within the margin of the search's own
// winner makes the set `weak`, and one that passes it withdraws the set. Both count as `overtaken`.
//
// The confidence is 1 for an exact search. An estimate gives the `margins` of all users, among whom these are
// `rows`, and a `curve` from surplus/margin to confidence. A weak set is put down to the trainer's noise if
// it leads by less than a base margin of at least `noisy_base`; and without a curve, every set is.
struct Aftermath {
  static constexpr Occupancy kOccupancy{.teams = 12, .groups = 1};
  static constexpr int kUsers = 32;

  const int32_t *pool, *subject, *leaders, *slot;
  const float *pool_scores, *leaders_before, *scores, *named, *surplus, *change, *margins, *curve;
  const int64_t* rows;
  int32_t *size, *replacement, *outsiders;
  float *lead, *rival_share, *confidence;
  int8_t* status;
  uint8_t *resurfaces, *overtaken;
  int64_t users;
  int slots, scored_slots, count, rank, knots;
  float noisy_base;
  bool exact;

  explicit Aftermath(const Arguments& args)
      : pool(args.pointer<int32_t>("pool")),
        subject(args.pointer<int32_t>("subject")),
        leaders(args.pointer<int32_t>("leaders")),
        slot(args.pointer<int32_t>("slot")),
        pool_scores(args.pointer<float>("pool_scores")),
        leaders_before(args.pointer<float>("leaders_before")),
        scores(args.pointer<float>("scores")),
        named(args.pointer<float>("named")),
        surplus(args.pointer<float>("surplus")),
        change(args.pointer<float>("change")),
        margins(args.pointer<float>("margins")),
        curve(args.pointer<float>("curve")),
        rows(args.pointer<int64_t>("rows")),
        size(args.pointer<int32_t>("size")),
        replacement(args.pointer<int32_t>("replacement")),
        outsiders(args.pointer<int32_t>("outsiders")),
        lead(args.pointer<float>("lead")),
        rival_share(args.pointer<float>("rival_share")),
        confidence(args.pointer<float>("confidence")),
        status(args.pointer<int8_t>("status")),
        resurfaces(args.pointer<uint8_t>("resurfaces")),
        overtaken(args.pointer<uint8_t>("overtaken")),
        users(args.size("pool", 0)),
        slots(args.size("pool", 1)),
        scored_slots(args.size("pool_scores", 1)),
        count(args.size("leaders", 1)),
        rank(args.number("rank")),
        knots(curve ? args.size("curve", 1) : 0),
        noisy_base(args.number("noisy_base")),
        exact(args.number("exact")) {}

  Queue queue(const Arguments&) const { return {(users + kUsers - 1) / kUsers}; }
  CF_ANYWHERE int plan(Scratch&, int) const { return 0; }

  CF_FUNCTION void run(Team team, int, int64_t task) const {
    each(team, least<int64_t>(kUsers, users - task * kUsers),
         [&](int i) CF_LAMBDA { judge(task * kUsers + i); });
  }

 private:
  CF_INLINE static bool is_new(int32_t item, const int32_t* known, int length) {
    int matches = 0;
    for (int i = 0; i < length; ++i) matches += known[i] == item;
    return item >= 0 && matches == 0;
  }

  CF_INLINE void withdraw(int64_t user) const { size[user] = 0, lead[user] = NAN, status[user] = kNone; }

  CF_INLINE void state_confidence(int64_t user, float beyond) const {
    confidence[user] = exact ? 1.f : NAN;
    if (!margins || size[user] == 0) return;
    const Margin own = Margin::of(margins, rows[user]).for_size(size[user]);
    const float margin = own.base + own.share * change[user], place = beyond / margin;
    const bool is_noisy = own.base >= noisy_base && beyond + margin < own.base;
    if (!curve || (status[user] == kWeak && is_noisy)) status[user] = kTrainerNoise;
    if (!curve) return;
    int next = 0;
    while (next < knots && curve[next] < place) ++next;
    const int low = most(next - 1, 0), high = least(next, knots - 1);
    const float part = low == high ? 0.f : (place - curve[low]) / (curve[high] - curve[low]);
    confidence[user] = curve[knots + low] + part * (curve[knots + high] - curve[knots + low]);
  }

  CF_INLINE void judge(int64_t user) const {
    const int32_t *known = pool + user * slots, *best = leaders + user * count;
    const float *before = pool_scores + user * scored_slots, *after = scores + user * count;
    int place = 0;
    if (subject) {
      while (place < rank && !is_new(best[place], known, least(rank, slots))) ++place;
      if (place == rank && size[user] > 0) withdraw(user);
      place %= rank;
    }
    const bool is_leader = subject || exact;
    const int32_t rival = replacement[user] = is_leader ? best[place] : known[slot[user]];
    float of_rival = -kInfinity, of_outsider = -kInfinity;
    for (int i = 0; i < count; ++i) {
      // For a subject they only help, so that none matters unless the model itself refutes the set.
      const bool outside = (exact || !subject) && is_new(best[i], known, slots);
      outsiders[user * count + i] = outside ? best[i] : -1;
      if (outside) of_outsider = most(of_outsider, after[i]);
      if (best[i] == rival) of_rival = after[i];
    }

    overtaken[user] = false;
    float beyond = surplus[user];
    if (!is_leader && size[user] > 0 && of_outsider > -kInfinity) {
      const float clear = of_rival - of_outsider;
      overtaken[user] = clear <= (status[user] == kFound ? lead[user] - surplus[user] : 0.f);
      beyond = least(beyond, clear - (lead[user] - surplus[user]));
      lead[user] = least(lead[user], clear);
      if (overtaken[user]) status[user] = kWeak;
      if (overtaken[user] && clear <= 0.f) withdraw(user);
    }
    state_confidence(user, beyond);

    const float earlier = is_leader                   ? leaders_before[user * rank + place]
                          : slot[user] < scored_slots ? before[slot[user]]
                                                      : NAN;
    const float rise = of_rival - earlier, fall = before[subject ? subject[user] : 0] - named[2 * user];
    const float share = rise / (rise + fall);
    rival_share[user] = share < 0.f ? 0.f : share > 1.f ? 1.f : share;
    resurfaces[user] = named[2 * user + 1] > after[rank - 1];
  }
};

}  // namespace cfrec::CFREC_LEVEL
