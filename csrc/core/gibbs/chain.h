// Gibbs sweeps: all users' vectors, all items' vectors, then the priors and the noise.
// Every precision has the prior Gamma(½, ½), and every level N(0, 1). With `factor_precision`, the factors
// and their features' effects keep that precision instead, and the level 0.
#pragma once

#include "core/gibbs/vectors.h"

namespace cfrec::CFREC_LEVEL {

// A task is one coordinate of one side: its level, its features' effects and its precision.
// The last task is the noise.
struct DrawPriors : GibbsState {
  static constexpr Occupancy kOccupancy{.teams = 4, .groups = 4};

  const int64_t* member_offsets;  // by feature
  const int32_t* members;
  const float* loadings;
  Matrix effects;  // [size][features]
  int user_features;
  double ratings;
  float factor_precision;  // or 0

  explicit DrawPriors(const Arguments& args)
      : GibbsState(args),
        member_offsets(args.pointer<int64_t>("member_offsets")),
        members(args.pointer<int32_t>("members")),
        loadings(args.pointer<float>("loadings")),
        effects{args.pointer<float>("effects"), int(args.size("effects", 1))},
        user_features(args.number("user_features")),
        ratings(args.number("ratings")),
        factor_precision(args.number("factor_precision")) {}

  CF_ANYWHERE int plan(Scratch&, int) const { return 0; }

  CF_FUNCTION void run(Team team, int, int64_t task) const {
    const Random own = random.branch(task);
    if (task == 2 * size) {
      const float error =
          sum(team, items, [&](int r) CF_LAMBDA { return before(r, items, load(errors + first_item + r)); });
      return once(team, [&]() CF_LAMBDA { *noise = draw_precision(own, ratings, error); });
    }
    const int side = task / size, k = task % size, n = count(side);
    const float tightness = precision[side][k];
    const float* vectors = draws[k] + first(side);
    float* centres = centre[k] + first(side);
    const auto deviation = [&](int r)
                               CF_LAMBDA { return before(r, n, load(vectors + r) - load(centres + r)); };

    draw_effects(team, own.branch(0), side, k);
    if (is_fixed(k)) return;
    const float old = level[side][k];
    const float step =
        draw_step(own.branch(1).normal(0), old, 1.f, tightness * sum(team, n, deviation), tightness * n);
    each_lanes(team, n, [&](int r) CF_LAMBDA { store(centres + r, load(centres + r) + step); });
    const float squares = sum(team, n, [&](int r) CF_LAMBDA { return deviation(r) * deviation(r); });
    once(team, [&]() CF_LAMBDA {
      level[side][k] = old + step;
      precision[side][k] = draw_precision(own.branch(2), n, squares);
    });
  }

 private:
  CF_INLINE bool is_fixed(int k) const { return factor_precision > 0.f && k < size - 1; }

  CF_INLINE static float draw_precision(Random own, double count, float squares) {
    return 2.f * own.gamma((1 + most(count, 1.)) / 2) / (1.f + squares);
  }

  // From `old` to a new draw of a number whose log-likelihood has this slope and curvature there.
  CF_INLINE static float draw_step(float normal, float old, float prior, float slope, float curvature) {
    return (slope - prior * old) / (curvature + prior) + normal * inverse_root(curvature + prior);
  }

  CF_INLINE void draw_effects(Team team, Random own, int side, int k) const {
    const int begin = side ? user_features : 0, end = side ? effects.stride : user_features;
    if (begin == end) return;
    float* effect = effects[k];
    float squares = 0.f;
    for (int f = begin; f < end; ++f) squares += effect[f] * effect[f];
    const float tightness = precision[side][k];
    const float prior = is_fixed(k) ? tightness : draw_precision(own.branch(0), end - begin, squares);
    for (int f = begin; f < end; ++f) {
      const int32_t* who = members + member_offsets[f];
      const float* loading = loadings + member_offsets[f];
      const int n = member_offsets[f + 1] - member_offsets[f];
      const auto total = [&](auto term) CF_LAMBDA {
        return tightness * sum(team, n, [&](int r) CF_LAMBDA {
                 return before(r, n,
                               per_lane([&](int lane) CF_LAMBDA { return term(least(r + lane, n - 1)); }));
               });
      };
      const float slope =
          total([&](int i) CF_LAMBDA { return loading[i] * (draws[k][who[i]] - centre[k][who[i]]); });
      const float curvature = total([&](int i) CF_LAMBDA { return loading[i] * loading[i]; });
      const float step = draw_step(own.branch(1).normal(f), effect[f], prior, slope, curvature);
      each(team, n, [&](int i) CF_LAMBDA { centre[k][who[i]] += step * loading[i]; });
      once(team, [&]() CF_LAMBDA { effect[f] += step; });
    }
  }
};

// means[sweep] ← each vector's conditional mean at its draw.
template <class Runner>
void gibbs_sweeps(Arguments& args, Runner& run) {
  DrawVectors vectors(args);
  DrawPriors priors(args);
  const Random chain = Random{0}.branch(uint64_t(args.number("seed")));
  float* means = args.pointer<float>("means");
  const int64_t sweeps = args.number("sweeps"), sweeps_before = args.number("sweeps_before");
  for (int64_t sweep = 0; sweep < sweeps && !args.interrupted(); ++sweep) {
    const Random random = chain.branch(sweeps_before + sweep);
    vectors.random = random.branch(0), priors.random = random.branch(1);
    if (means) vectors.means = Matrix{means, vectors.draws.stride}.from(sweep * vectors.size);
    for (vectors.side = 0; vectors.side < 2; ++vectors.side)
      run(vectors, Queue{whole_lanes(vectors.count(vectors.side)) / kLanes});
    run(priors, Queue{2 * priors.size + 1});
  }
}

}  // namespace cfrec::CFREC_LEVEL
