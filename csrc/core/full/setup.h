// What the system over all parameters needs from a model, once: its linearisation and its blocks.
#pragma once

#include "core/blocks.h"

namespace cfrec::CFREC_LEVEL {

// For each row of a network, activations[units] after ReLU and deltas[units] = ∂score/∂(pre-activation).
struct Activations : BlockKernel {
  float *activations, *deltas;

  explicit Activations(const Arguments& args)
      : BlockKernel(args),
        activations(args.pointer<float>("activations")),
        deltas(args.pointer<float>("deltas")) {}

  CF_FUNCTION void run(Team team, Work& work, int64_t index) const {
    const Columns& columns = work.rows.columns;
    const int units = problem.head.network.units, first = problem.head.first;
    work.rows.load_vector(team, index);
    each_stretch(team, work.rows, index, problem.table, nullptr, [&](int done) CF_LAMBDA {
      const int64_t start = (problem.begin[index] * problem.per + done) * units;
      const int count = work.rows.count;
      each(team, count * units,
           [&](int i) CF_LAMBDA { deltas[start + i] = columns.hidden[i % units][i / units]; });
      // The deltas have taken the pre-activations' place.
      each_lanes(team, count, [&](int r) CF_LAMBDA { columns.evaluate(work.rows.vector, r); });
      each(team, count * units, [&](int i) CF_LAMBDA {
        const int k = i % units, r = i / units;
        const float z = k < first ? columns.features[k][r] + columns.lifted[k] : columns.hidden[k][r];
        activations[start + i] = most(z, 0.f);
      });
    });
  }
};

// inverses[index] = (B + λ·I)⁻¹, its rows padded to 32.
struct BlockInverses : BlockKernel {
  float* inverses;
  int stride;

  explicit BlockInverses(const Arguments& args)
      : BlockKernel(args), inverses(args.pointer<float>("inverses")), stride(args.size("inverses", 2)) {}

  struct Inverting {
    Work work;
    Matrix spare;
  };
  CF_ANYWHERE Inverting plan(Scratch& scratch, int length) const {
    return {BlockKernel::plan(scratch, length), scratch.matrix(problem.head.size, problem.head.size)};
  }

  CF_FUNCTION void run(Team team, Inverting& own, int64_t index) const {
    const Cholesky& block = own.work.block;
    build_block(team, own.work, index);
    block.factor(team, block.u, problem.penalty(problem.length[index]) + problem.damping);
    block.invert(team, {inverses + index * block.size * stride, stride}, own.spare);
  }
};

}  // namespace cfrec::CFREC_LEVEL
