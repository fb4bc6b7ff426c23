// A model trained by MCMC, as refit sees it. Given one posterior sample of everything else, the user's
// conditional mean solves a ridge problem, which cfrec_fast/ops/posterior.py has scaled to
//
//   minimise over φ   Σ_rows (bias + features·φ − target)² + ‖φ − prior mean‖²
//
// A sample's table ends with one readout row for each coordinate of the model's own vector: its score is
// that coordinate. So the samples can be averaged, though each has its own axes.
#pragma once

#include "core/problem.h"

namespace cfrec::CFREC_LEVEL {

struct Samples {
  Problem problem;  // of the first sample
  const int32_t* readout;
  const float* prior_means;  // [users][samples][size]; null means zero
  int count, readouts;
  int64_t table_rows;

  explicit Samples(const Arguments& args)
      : problem(args),
        readout(args.pointer<int32_t>("readout")),
        prior_means(args.pointer<float>("prior_means")),
        count(args.size("samples", 0)),
        readouts(args.size("readout", 0)),
        table_rows(args.size("samples", 1)) {
    problem.head.size = problem.head.linear = args.size("samples", 2);
    problem.table.features = args.pointer<float>("samples");
    problem.table.bias = args.pointer<float>("sample_bias");
  }

  CF_ANYWHERE int size() const { return problem.head.size; }
};

// Solves one sample's problem after another.
struct SampleSolver {
  const Samples& samples;
  float* step;
  Cholesky factor;
  Rows rows;

  CF_ANYWHERE SampleSolver(Scratch& scratch, const Samples& samples, int length)
      : samples(samples),
        step(scratch.take(samples.size())),
        factor(scratch, samples.size()),
        rows(scratch, samples.problem, length, samples.readouts) {}

  CF_INLINE float* readouts() const { return rows.columns.score + rows.first_extra(); }

  // Leaves the rows and the readouts linearised at the solution. `absent` is by interaction, and may be null.
  CF_FUNCTION void solve(Team team, int64_t user, int sample, const uint8_t* absent) {
    const Problem& problem = samples.problem;
    const int size = samples.size();
    FeatureTable table = problem.table;
    table.features += sample * samples.table_rows * size;
    table.bias += sample * samples.table_rows;
    const int64_t begin = problem.begin[user];
    rows.gather(team, table, begin, problem.length[user], absent ? absent + begin : nullptr);
    rows.columns.gather(team, table, samples.readout, nullptr, samples.readouts, rows.first_extra());
    if (samples.prior_means) {
      copy(team, rows.vector, samples.prior_means + (user * samples.count + sample) * size, size);
    } else {
      fill(team, rows.vector, size, 0.f);
    }
    rows.linearise(team, rows.vector, problem.relu());
    problem.start_system(team, factor.u);
    rows.add_to(team, factor.u, rows.bend);
    factor.factor(team, factor.u, 1.f);
    weigh_rows(team, rows.columns.jacobian(), size, rows.count, rows.slope, step);
    factor.solve(team, step);
    each(team, size, [&](int k) CF_LAMBDA { rows.vector[k] -= step[k]; });
    rows.linearise(team, rows.vector, problem.relu(), samples.readouts);
  }
};

// RefitVector's counterpart: the mean of the samples' solutions without the absent interactions.
// If `anchored`, only their change from the solutions with all of them, added to the trained vector.
struct PosteriorVector {
  static constexpr Occupancy kOccupancy{.teams = 4, .groups = 4};

  Samples samples;
  const uint8_t* absent;
  float* moved;
  bool anchored;

  explicit PosteriorVector(const Arguments& args)
      : samples(args),
        absent(args.pointer<uint8_t>("absent")),
        moved(args.pointer<float>("moved")),
        anchored(args.number("anchored")) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }
  CF_ANYWHERE SampleSolver plan(Scratch& scratch, int length) const { return {scratch, samples, length}; }

  CF_FUNCTION void run(Team team, SampleSolver& solver, int64_t user) const {
    const int size = samples.readouts;
    float* out = moved + user * size;
    each(team, size,
         [&](int k) CF_LAMBDA { out[k] = anchored ? samples.problem.vectors[user * size + k] : 0.f; });
    for (int sample = 0; sample < samples.count; ++sample) {
      for (int whole = 0; whole <= int(anchored); ++whole) {
        solver.solve(team, user, sample, whole ? nullptr : absent);
        const float share = (whole ? -1.f : 1.f) / samples.count;
        each(team, size, [&](int k) CF_LAMBDA { out[k] += share * solver.readouts()[k]; });
      }
    }
  }
};

}  // namespace cfrec::CFREC_LEVEL
