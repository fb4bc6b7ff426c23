// Every kernel by its name in torch.ops.cfrec. A back end supplies run(task, queue).
#pragma once

#include "core/blocks.h"
#include "core/catalogue.h"
#include "core/full/setup.h"
#include "core/full/solve.h"
#include "core/gibbs/chain.h"
#include "core/greedy.h"
#include "core/influence.h"
#include "core/item_term.h"
#include "core/next_items.h"
#include "core/refit/posterior.h"
#include "core/refit/search.h"
#include "core/refit/solve.h"
#include "core/training/ncf.h"

namespace cfrec::CFREC_LEVEL {

template <class Runner>
void dispatch(Arguments& args, Runner run) {
  const auto launch = [&](const auto& task) { run(task, task.queue(args)); };
  if (args.is("top_items")) launch(TopItems(args));
  if (args.is("next_items")) launch(NextItems(args));
  if (args.is("jacobians")) launch(Jacobians(args));
  if (args.is("grams")) launch(Grams(args));
  if (args.is("leverage")) launch(Leverage(args));
  if (args.is("newton_step")) launch(NewtonStep(args));
  if (args.is("influence")) launch(Influence(args));
  if (args.is("item_term")) launch(ItemTerm(args));
  if (args.is("activations")) launch(Activations(args));
  if (args.is("block_inverses")) launch(BlockInverses(args));
  if (args.is("full_product")) full_product(FullSystem(args), run);
  if (args.is("full_solve")) full_solve(args, run);
  if (args.is("greedy_search")) launch(GreedySearch(args));
  const auto sampled = [&] { return args.pointer<float>("samples") != nullptr; };
  if (args.is("refit_vector")) sampled() ? launch(PosteriorVector(args)) : launch(RefitVector(args));
  if (args.is("refit_search") && sampled()) launch(RefitSearch<PosteriorEstimate>(args));
  if (args.is("refit_search") && !sampled())
    Problem(args).is_quadratic() ? launch(RefitSearch<Estimate<true>>(args))
                                 : launch(RefitSearch<Estimate<false>>(args));
  if (args.is("train_ncf")) train_ncf(args, run);
  if (args.is("gibbs_sweeps")) gibbs_sweeps(args, run);
}

}  // namespace cfrec::CFREC_LEVEL
