// The item's own part of scope `pair`: qᵀ (GᵀG + shift·I)⁻¹ g for many pairs, where q is an item's vector,
// GᵀG its Gram matrix, and g = ∂score/∂q for the pair's user.
//
// A task is some pairs of one item whose shifts lie within a tenth of an anchor a. They share the factor of
// A = GᵀG + a·I, through the series  (GᵀG + shift·I)⁻¹q = Σₘ (1 − shift/a)ᵐ · (a·A⁻¹)ᵐ A⁻¹q.
#pragma once

#include "core/cholesky.h"
#include "core/head.h"

namespace cfrec::CFREC_LEVEL {

struct ItemTerm {
  static constexpr Occupancy kOccupancy{.teams = 4, .groups = 4};
  static constexpr int kMostTerms = 7;

  Head head;
  FeatureTable table;
  const float *vectors, *anchor, *shift;
  const int64_t *begin, *length;
  const int32_t *owner, *partner;
  Matrix grams;
  float* terms;

  explicit ItemTerm(const Arguments& args)
      : head(args),
        table(args),
        vectors(args.pointer<float>("vectors")),
        anchor(args.pointer<float>("anchor")),
        shift(args.pointer<float>("shift")),
        begin(args.pointer<int64_t>("begin")),
        length(args.pointer<int64_t>("length")),
        owner(args.pointer<int32_t>("owner")),
        partner(args.pointer<int32_t>("partner")),
        grams{args.pointer<float>("grams"), int(args.size("grams", 2))},
        terms(args.pointer<float>("terms")) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  struct Work {
    int stretch;
    float* vector;
    Matrix series;
    Cholesky factor;
    Columns columns;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int pairs) const {
    const int stretch = least(pairs, scratch.stretch());
    return {stretch, scratch.take(head.size), scratch.matrix(kMostTerms, head.size),
            Cholesky(scratch, head.size), Columns(scratch, head, stretch)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t index) const {
    const int64_t item = owner[index], end = begin[index] + length[index];
    const float centre = anchor[index];
    copy(team, work.vector, vectors + item * head.size, head.size);
    work.factor.factor(team, grams.from(item * head.size), centre);
    const int used = expand(team, work, centre);
    for (int64_t first = begin[index]; first < end; first += work.stretch) {
      const int count = least<int64_t>(work.stretch, end - first);
      work.columns.gather(team, table, partner + first, nullptr, count);
      work.columns.linearise(team, work.vector, {table.band, 0.f}, count);
      each_lanes(team, count, [&](int r) CF_LAMBDA {
        const Lanes own =
            per_lane([&](int lane) CF_LAMBDA { return shift[first + least(r + lane, count - 1)]; });
        const Lanes ratio = (centre - own) / centre;
        Lanes total{};
        for (int m = used - 1; m >= 0; --m)
          total = total * ratio + combine(work.series[m], head.size, work.columns.jacobian(), r);
        store(work.columns.score + r, total);
      });
      copy(team, terms + first, work.columns.score, count);
    }
  }

 private:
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
