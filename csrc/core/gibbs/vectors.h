// Draws one side's vectors given everything else. Each is Gaussian, with
//
//   precision matrix A = noise·Σ xxᵀ + diag(precision),  mean m = A⁻¹(noise·Σ x·(y − c) + precision∘centre)
//
// over its ratings y, where x = [factors, 1] and the bias c are the other side's. The draw is overrelaxed
// (Adler, 1981): m + ρ·(old − m) + √(1 − ρ²)·N(0, A⁻¹) keeps that distribution, and with ρ < 0 mixes faster.
// A task is kLanes entities. Their small systems are solved side by side, one in each lane.
#pragma once

#include "core/gibbs/state.h"

namespace cfrec::CFREC_LEVEL {

struct DrawVectors : GibbsState {
  static constexpr Occupancy kOccupancy{.teams = 4, .groups = 4};

  Matrix table;  // by entity: [factors, 1, bias], padded to whole lanes
  const int64_t* offsets;
  const int32_t* others;
  const float* values;
  const uint8_t* dropped;  // may be null
  float correlation;       // ρ
  int side = 0;
  Matrix means{};  // like `draws`; may be null

  explicit DrawVectors(const Arguments& args)
      : GibbsState(args),
        table{args.pointer<float>("table"), int(args.size("table", 1))},
        offsets(args.pointer<int64_t>("offsets")),
        others(args.pointer<int32_t>("others")),
        values(args.pointer<float>("values")),
        dropped(args.pointer<uint8_t>("dropped")),
        correlation(args.number("correlation")) {}

  struct Work {
    Matrix mean, shake;   // [size][lanes]
    Matrix gram, factor;  // [i·(size + 1) + j][lanes], for j ≥ i
    Matrix sums;          // [entity·(size + 1) + i][j]: Σ x̃x̃ᵀ with x̃ = [factors, 1, c − y], for j ≥ i
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int) const {
    const int wide = size + 1, shares = Team::kSerial ? 0 : scratch.groups();
    return {scratch.matrix(size, kLanes), scratch.matrix(size, kLanes), scratch.matrix(wide * wide, kLanes),
            scratch.matrix(wide * wide, kLanes), scratch.matrix((kLanes + shares) * wide, wide)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t tile) const {
    const int start = first(side) + tile * kLanes;
    add_up_tile(team, work.sums, offsets + start);
    each_group(team, size + 1, [&](int i) CF_LAMBDA {
      for (int j = i; j <= size; ++j) {
        store(at(work.gram, i, j),
              per_lane([&](int lane) CF_LAMBDA { return work.sums[lane * (size + 1) + i][j]; }));
      }
    });
    for (int k = 0; k < size; ++k) {
      const Random own = random.branch(k);
      float* shake = work.shake[k];
      each(team, kLanes, [=](int i) CF_LAMBDA { shake[i] = own.normal(start + i); });
    }
    each_group(team, 1, [&](int) CF_LAMBDA {
      solve(work, start);
      draw(work, start);
    });
    each(team, kLanes, [&](int i) CF_LAMBDA {
      for (int k = 0; k < size; ++k) table[start + i][k + (k == size - 1)] = draws[k][start + i];
    });
  }

 private:
  CF_INLINE float* at(Matrix square, int i, int j) const { return square[i * (size + 1) + j]; }

  // The groups share an entity with more ratings than this, and leave their shares behind the entities' sums.
  static constexpr int kCrowded = 1024;

  CF_INLINE void add_up_tile(Team team, Matrix sums, const int64_t* bounds) const {
    const int wide = size + 1, groups = team.groups();
    const auto crowded = [&](int from, int to)
                             CF_LAMBDA { return groups > 1 && bounds[to] - bounds[from] > kCrowded; };
    each_group(team, kLanes, [&](int e) CF_LAMBDA {
      if (!crowded(e, e + 1)) add_up(bounds[e], bounds[e + 1], sums.from(e * wide));
    });
    for (int e = 0; crowded(e, kLanes); ++e) {
      if (!crowded(e, e + 1)) continue;
      const int64_t share = (bounds[e + 1] - bounds[e]) / groups + 1;
      each_group(team, groups, [&](int group) CF_LAMBDA {
        const int64_t begin = bounds[e] + group * share;
        add_up(begin, least(begin + share, bounds[e + 1]), sums.from((kLanes + group) * wide));
      });
      each(team, wide * wide, [&](int cell) CF_LAMBDA {
        const int i = cell / wide, j = cell % wide;
        float total = 0.f;
        for (int group = 0; j >= i && group < groups; ++group) total += sums[(kLanes + group) * wide + i][j];
        sums[e * wide + i][j] = total;
      });
    }
  }

  CF_INLINE void add_up(int64_t begin, int64_t end, Matrix sums) const {
    const int dim = size - 1;
    each_tile<Single>(round_up(dim, 4), [&](int first, auto tile) CF_LAMBDA {
      constexpr int kTile = decltype(tile)::value;
      for (int j = first / kLanes * kLanes; j <= size; j += kLanes) {
        const Lanes last = positions(j) == float(size) ? splat(1.f) : Lanes{};
        Lanes products[kTile] = {}, plain{}, squares{};
        for (int64_t r = begin; r < end; ++r) {
          if (dropped && dropped[r]) continue;
          const float* row = table[others[r]];
          const Lanes x = load(row + j) - values[r] * last;
          CF_UNROLL
          for (int t = 0; t < kTile; t += 4) {
            const auto four = quad(row + first + t);
            CF_UNROLL
            for (int i = 0; i < 4; ++i) products[t + i] += four[i] * x;
          }
          plain += x, squares += x * x;
        }
        CF_UNROLL
        for (int t = 0; t < kTile; ++t) {
          if (first + t < dim) store(sums[first + t] + j, products[t]);
        }
        store(sums[dim] + j, plain), store(sums[size] + j, squares);
      }
    });
  }

  // A = UᵀU, with the right-hand side as column `size`. Leaves m in `mean` and U⁻¹·shake in `shake`.
  CF_INLINE void solve(const Work& work, int start) const {
    const Matrix u = work.factor;  // its diagonal holds reciprocals
    for (int i = 0; i < size; ++i) {
      const float prior = precision[side][i];
      Lanes scale{};
      for (int j = i; j <= size; ++j) {
        Lanes x = *noise * load(at(work.gram, i, j));
        if (j == size) x = prior * load(centre[i] + start) - x;
        for (int k = 0; k < i; ++k) x -= load(at(u, k, i)) * load(at(u, k, j));
        if (j == i) scale = inverse_root(larger(x, Lanes{}) + prior);
        store(at(u, i, j), j == i ? scale : x * scale);
      }
    }
    for (int i = size - 1; i >= 0; --i) {
      Lanes mean = load(at(u, i, size)), shake = load(work.shake[i]);
      for (int j = i + 1; j < size; ++j) {
        mean -= load(at(u, i, j)) * load(work.mean[j]);
        shake -= load(at(u, i, j)) * load(work.shake[j]);
      }
      store(work.mean[i], mean * load(at(u, i, i))), store(work.shake[i], shake * load(at(u, i, i)));
    }
  }

  CF_INLINE void draw(const Work& work, int start) const {
    const float fresh = sqrtf(1.f - correlation * correlation);
    Lanes error = load(at(work.gram, size, size));  // becomes [θ, 1]ᵀ·gram·[θ, 1]
    for (int i = size - 1; i >= 0; --i) {
      const Lanes mean = load(work.mean[i]);
      const Lanes own = mean + correlation * (load(draws[i] + start) - mean) + fresh * load(work.shake[i]);
      store(draws[i] + start, own);
      if (means.data) store(means[i] + start, mean);
      Lanes later = load(at(work.gram, i, size));
      for (int j = i + 1; j < size; ++j) later += load(at(work.gram, i, j)) * load(draws[j] + start);
      error += own * (own * load(at(work.gram, i, i)) + 2.f * later);
    }
    store(errors + start, larger(error, Lanes{}));
  }
};

}  // namespace cfrec::CFREC_LEVEL
