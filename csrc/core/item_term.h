// The item's own part of scope `pair`: qᵀ (GᵀG + shift·I)⁻¹ g for many pairs, where q is an item's vector,
// GᵀG its Gram matrix, and g = ∂score/∂q for the pair's user.
//
// A task is the pairs of one item. If the vector is short, each lane solves one pair's system. Otherwise
// pairs whose shifts round to the same power of 1.2, the anchor a, share the factor of A = GᵀG + a·I, through
// the series (GᵀG + shift·I)⁻¹q = Σₘ (1 − shift/a)ᵐ · (a·A⁻¹)ᵐ A⁻¹q. For that, they should come in order of
// shift.
#pragma once

#include "core/cholesky.h"
#include "core/head.h"
#include "core/shifted_systems.h"

namespace cfrec::CFREC_LEVEL {

struct ItemTerm {
  static constexpr Occupancy kOccupancy{.teams = 4, .groups = 4};
  static constexpr int kMostTerms = 7;
  static constexpr float kAnchorRatio = 1.2f;

  Head head;
  FeatureTable table;
  const float *vectors, *shift;
  const int64_t *begin, *length;
  const int32_t *owner, *partner;
  Matrix grams;
  float* terms;

  explicit ItemTerm(const Arguments& args)
      : head(args),
        table(args),
        vectors(args.pointer<float>("vectors")),
        shift(args.pointer<float>("shift")),
        begin(args.pointer<int64_t>("begin")),
        length(args.pointer<int64_t>("length")),
        owner(args.pointer<int32_t>("owner")),
        partner(args.pointer<int32_t>("partner")),
        grams{args.pointer<float>("grams"), int(args.size("grams", 2))},
        terms(args.pointer<float>("terms")) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  CF_ANYWHERE bool is_small() const { return head.size <= ShiftedSystems::kLargest; }

  struct Work {
    int stretch;
    float* vector;
    Matrix series;
    Cholesky factor;
    Columns columns;
    ShiftedSystems systems;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int pairs) const {
    const int stretch = least(pairs, scratch.stretch());
    return {stretch,
            scratch.take(head.size),
            scratch.matrix(kMostTerms, head.size),
            Cholesky(scratch, head.size),
            Columns(scratch, head, stretch),
            ShiftedSystems(scratch, head.size, is_small() ? stretch : 0)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t index) const {
    const int64_t item = owner[index], end = begin[index] + length[index];
    const Matrix gram = grams.from(item * head.size);
    const bool small = is_small();
    copy(team, work.vector, vectors + item * head.size, head.size);
    float anchor = NAN;
    int used = 0;
    for (int64_t first = begin[index]; first < end;) {
      int count = least<int64_t>(work.stretch, end - first);
      if (!small) {
        const float own = anchor_of(shift[first]);
        if (own != anchor) work.factor.factor(team, gram, anchor = own), used = expand(team, work, anchor);
        count = same_anchor(shift + first, count);
      }
      work.columns.gather(team, table, partner + first, nullptr, count);
      work.columns.linearise(team, work.vector, {table.band, 0.f}, count);
      each_lanes(team, count, [&](int r) CF_LAMBDA {
        const Lanes own = read_up_to(shift + first, r, count);
        store(work.columns.score + r, small ? solved(work, team.group(), gram, own, r)
                                            : summed(work, used, (anchor - own) / anchor, r));
      });
      copy(team, terms + first, work.columns.score, count);
      first += count;
    }
  }

 private:
  CF_INLINE static float level_of(float shift) { return rintf(log2f(shift) / log2f(kAnchorRatio)); }
  CF_INLINE static float anchor_of(float shift) { return exp2f(level_of(shift) * log2f(kAnchorRatio)); }

  // How many of these shifts, from the first on, have its anchor.
  CF_INLINE static int same_anchor(const float* shifts, int count) {
    const float level = level_of(shifts[0]);
    int same = 1;
    while (same < count && (shifts[same] == shifts[same - 1] || level_of(shifts[same]) == level)) ++same;
    return same;
  }

  CF_INLINE Lanes solved(const Work& work, int group, Matrix gram, Lanes shifts, int r) const {
    work.systems.solve(group, gram, shifts, work.columns.jacobian().from(0, r));
    return combine(work.vector, head.size, work.systems.solution(group), 0);
  }

  CF_INLINE Lanes summed(const Work& work, int used, Lanes ratio, int r) const {
    Lanes total{};
    for (int m = used - 1; m >= 0; --m)
      total = total * ratio + combine(work.series[m], head.size, work.columns.jacobian(), r);
    return total;
  }

  // Fills `series` until the next term cannot matter, and returns how many there are.
  CF_INLINE int expand(Team team, const Work& work, float centre) const {
    float negligible = 0.f;
    for (int m = 0; m < kMostTerms; ++m, negligible *= 100.f) {
      float* term = work.series[m];
      each(team, head.size,
           [&](int k) CF_LAMBDA { term[k] = m ? centre * work.series[m - 1][k] : work.vector[k]; });
      work.factor.solve(team, term);
      const float square = dot(term, term, head.size);
      if (m == 0) negligible = 1e-12f * square;
      if (square < negligible) return m + 1;
    }
    return kMostTerms;
  }
};

}  // namespace cfrec::CFREC_LEVEL
