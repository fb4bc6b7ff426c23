// NCF's layers from the first pre-activation on, for one row per lane.
//
// weights: for each later layer W[in][out], bias[out] and Wᵀ[out][in], then the output weights.
// `hidden` and `delta` have a matrix row per unit, layer after layer.
#pragma once

#include "core/dense.h"

namespace cfrec::CFREC_LEVEL {

constexpr int kMaxLayers = 8;

struct Network {
  int depth;  // 0 for a dot head
  int width[kMaxLayers] = {};
  int first_unit[kMaxLayers] = {};
  int first_weight[kMaxLayers] = {};
  int units = 0;
  int output_weights = 0;

  explicit Network(const Arguments& args) : depth(args.axes("widths")) {
    for (int layer = 0; layer < depth; ++layer) {
      width[layer] = args.size("widths", layer);
      first_unit[layer] = units;
      first_weight[layer] = output_weights;
      units += width[layer];
      if (layer > 0) output_weights += (2 * width[layer - 1] + 1) * width[layer];
    }
  }

  // The network's share of the score. first(k) is the first layer's pre-activation. The later ones go to
  // `hidden`, though the last layer's only with kKeep, for `backward`.
  template <class X, bool kKeep, class First>
  CF_INLINE X forward(const float* weights, First first, Matrix hidden) const {
    const float* output = weights + output_weights;
    const auto first_active = [&](int k) CF_LAMBDA { return first(k).relu(); };
    if (depth == 1) return combine<X>(output, width[0], first_active);
    X score{}, other_score{};  // in turn, so that no sum waits for the last
    const auto apply = [&](int layer, auto input) CF_LAMBDA {
      const int inputs = width[layer - 1], outputs = width[layer];
      const float* w = weights + first_weight[layer];
      const Matrix out = hidden.from(first_unit[layer]);
      const bool last = layer == depth - 1;
      product<X>(w, outputs, w + inputs * outputs, inputs, outputs, input, [&](int m, const X& z) CF_LAMBDA {
        if (kKeep || !last) z.write(out[m]);
        if (!last) return;
        X sum = score;
        sum.add(output[m], z.relu());
        score = other_score, other_score = sum;
      });
    };
    apply(1, first_active);
    for (int layer = 2; layer < depth; ++layer) {
      const Matrix in = hidden.from(first_unit[layer - 1]);
      apply(layer, [&](int k) CF_LAMBDA { return X::read(in[k]).relu(); });
    }
    return score + other_score;
  }

  // delta ← seed · ∂score/∂(pre-activation), with slope(z, layer) for ReLU's derivative. `delta` may be
  // `hidden`. The first layer's pre-activation is `first` plus, unless it is null, a number of `lifted` for
  // each unit.
  template <class Slope>
  CF_INLINE void backward(const float* weights, Matrix first, const float* lifted, Matrix hidden,
                          Matrix delta, Lanes seed, Slope slope) const {
    CF_NO_UNROLL
    for (int layer = depth - 1; layer >= 0; --layer) {
      const Matrix own = layer ? hidden.from(first_unit[layer]) : first, out = delta.from(first_unit[layer]);
      const float* added = layer ? nullptr : lifted;
      const auto put = [&](int k, Single x) CF_LAMBDA {
        store(out[k], x.at[0] * slope(added ? load(own[k]) + added[k] : load(own[k]), layer));
      };
      const int units_here = width[layer];
      if (layer == depth - 1) {
        const float* output = weights + output_weights;
        for (int k = 0; k < units_here; k += 4) {
          const auto w = quad(output + k);
          CF_UNROLL
          for (int i = 0; i < 4; ++i) put(k + i, {seed * w[i]});
        }
        continue;
      }
      const Matrix above = delta.from(first_unit[layer + 1]);
      const float* transposed = weights + first_weight[layer + 1] + (units_here + 1) * width[layer + 1];
      product<Single>(
          transposed, units_here, nullptr, width[layer + 1], units_here,
          [&](int m) CF_LAMBDA { return Single::read(above[m]); }, put);
    }
  }
};

// A converged network sits on its kinks, where rounding would decide a hard step. So the slope is ½ within
// `band` of zero; or, with a `softness` ε, it is ½ + ½·z/√(z² + ε²).
struct ReluSlope {
  float band, softness;
  int first_layer = 0;  // with a softness, the layers before it count as linear

  CF_INLINE Lanes hard(Lanes z) const { return z > band ? splat(1.f) : z < -band ? Lanes{} : splat(0.5f); }
  CF_INLINE Lanes soft(Lanes z) const {
    return 0.5f + 0.5f * z * rough_inverse_root(z * z + softness * softness);
  }
};

}  // namespace cfrec::CFREC_LEVEL
