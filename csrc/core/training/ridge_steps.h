// Half a sweep of alternating least squares, by a few conjugate-gradient steps from each vector as it stands:
//
//   minimise over p, b   Σ_rows (p·q + b + other's bias − target)² + penalty·‖p‖² + bias_penalty·b²
//
// A step reads the rows once and builds no matrix. The preconditioner is the diagonal that the rows would
// have if each q² were `typical`, so the caller turns the factors onto their principal axes.
#pragma once

#include "core/task.h"

namespace cfrec::CFREC_LEVEL {

struct RidgeSteps {
  static constexpr Occupancy kOccupancy{.teams = 4, .groups = 4};

  int width;  // whole lanes, or 0 for biases alone
  Matrix factors, other_factors;
  float* bias;
  const float *other_bias, *typical, *target;
  const int64_t *begin, *length;
  const int32_t* rows;
  const uint8_t* dropped;  // may be null
  float mean, penalty, bias_penalty, relaxation;
  int steps;

  explicit RidgeSteps(const Arguments& args)
      : width(args.size("factors", 1)),
        factors{args.pointer<float>("factors"), width},
        other_factors{args.pointer<float>("other_factors"), width},
        bias(args.pointer<float>("bias")),
        other_bias(args.pointer<float>("other_bias")),
        typical(args.pointer<float>("typical")),
        target(args.pointer<float>("target")),
        begin(args.pointer<int64_t>("begin")),
        length(args.pointer<int64_t>("length")),
        rows(args.pointer<int32_t>("rows")),
        dropped(args.pointer<uint8_t>("dropped")),
        mean(args.number("mean")),
        penalty(args.number("penalty")),
        bias_penalty(args.number("bias_penalty")),
        relaxation(args.number("relaxation")),
        steps(args.number("steps")) {}
  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  // Each vector is [p, b], filled up with zeros to whole lanes.
  struct Work {
    float *vector, *gradient, *direction, *image;
    Matrix shares;  // of `image`, by group
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int) const {
    const int size = width + kLanes;
    return {scratch.take(size), scratch.take(size), scratch.take(size), scratch.take(size),
            scratch.matrix(scratch.groups(), size)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t index) const {
    const int size = width + 1;
    const float count = length[index];
    const auto scaled = [&](int k) CF_LAMBDA {
      const Lanes diagonal = k < width ? count * load(typical + k) + penalty : splat(count + bias_penalty);
      return load(work.gradient + k) / diagonal;
    };
    each_lanes(team, size, [&](int k) CF_LAMBDA {
      const Lanes own = k < width ? load(factors[index] + k) : before(0, 1, splat(bias[index]));
      store(work.vector + k, own), store(work.direction + k, own), store(work.gradient + k, Lanes{});
    });
    float alignment = 0.f;
    // Round 0 finds the gradient. The last needs only the curvature along its direction.
    for (int round = 0; round <= steps; ++round) {
      const float curvature = multiply(team, work, index, round == 0, round < steps);
      const float stride = round == 0 ? -1.f : curvature > 0.f ? alignment / curvature : 0.f;
      each_lanes(team, size, [&](int k) CF_LAMBDA {
        if (round > 0)
          store(work.vector + k, load(work.vector + k) - relaxation * stride * load(work.direction + k));
        store(work.gradient + k, load(work.gradient + k) - stride * load(work.image + k));
      });
      if (round == steps) break;
      const float next =
          sum(team, size, [&](int k) CF_LAMBDA { return load(work.gradient + k) * scaled(k); });
      const float kept = alignment > 0.f ? next / alignment : 0.f;
      each_lanes(team, size, [&](int k) CF_LAMBDA {
        store(work.direction + k, scaled(k) + kept * load(work.direction + k));
      });
      alignment = next;
    }
    each_lanes(team, width, [&](int k) CF_LAMBDA { store(factors[index] + k, load(work.vector + k)); });
    once(team, [&]() CF_LAMBDA { bias[index] = work.vector[width]; });
  }

 private:
  // More rows than this have left a core's cache by the next pass.
  static constexpr int kCachedRows = 2048;

  // With A = JᵀJ + penalties, gives directionᵀ·A·direction and, if `whole`, leaves A·direction in `image`.
  // With `errors`, the targets count too, which makes `image` half the gradient at `direction`.
  CF_INLINE float multiply(Team team, const Work& work, int64_t index, bool errors, bool whole) const {
    const int64_t first = begin[index];
    const int count = length[index];
    const float* direction = work.direction;
    float* share = work.shares[team.group()];
    each_group(team, team.groups(), [&](int) CF_LAMBDA {
      for (int k = 0; k <= width; k += kLanes) store(share + k, Lanes{});
    });
    const float squares = sum(team, count, [&](int r) CF_LAMBDA {
      const auto place = [&](int lane) CF_LAMBDA { return first + least(r + lane, count - 1); };
      const auto row = [&](int lane) CF_LAMBDA { return other_factors[rows[place(lane)]]; };
      if (Team::kSerial && (errors || count > kCachedRows)) {
        for (int lane = kLanes; lane < 2 * kLanes; ++lane) {
          for (int k = 0; k < width; k += 16) prefetch(row(lane) + k);
        }
      }
      Lanes along = direction[width] + sum_rows(width, [&](auto read, int lane, int k) CF_LAMBDA {
                      return read(row(lane) + k) * read(direction + k);
                    });
      if (errors) {
        along += mean + per_lane([&](int lane) CF_LAMBDA {
                   return other_bias[rows[place(lane)]] - target[place(lane)];
                 });
      }
      if (dropped) along *= per_lane([&](int lane) CF_LAMBDA { return dropped[place(lane)] ? 0.f : 1.f; });
      along = before(r, count, along);
      if (whole) {
        for (int k = 0; k < width; k += kLanes) {
          Lanes sums[2] = {load(share + k), Lanes{}};
          CF_UNROLL
          for (int lane = 0; lane < kLanes; ++lane)
            sums[lane % 2] += lane_value(along, lane) * load(row(lane) + k);
          store(share + k, sums[0] + sums[1]);
        }
        store(share + width, load(share + width) + along);
      }
      return along * along;
    });
    return squares + sum(team, width + 1, [&](int k) CF_LAMBDA {
             Lanes total{};
             for (int group = 0; group < team.groups(); ++group) total += load(work.shares[group] + k);
             const Lanes own = load(direction + k), pull = (k < width ? penalty : bias_penalty) * own;
             store(work.image + k, pull + (k < width ? total : before(0, 1, splat(lane_sum(total)))));
             return pull * own;
           });
  }
};

}  // namespace cfrec::CFREC_LEVEL
