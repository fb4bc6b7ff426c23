// LightGCN's scores for a user whose edges have changed, by propagating only the change.
//
// With Â the normalised adjacency and E the table, the stored layers are H_k = α_k·E + Â·H_{k+1}, and H_0
// holds the final vectors. A trial changes edges of one user, so Â' = ρ(Â + C)ρ, where C holds the changed
// edges and the diagonal ρ differs from 1 only at their ends. Then
//
//   H'_0 − H_0 = Σ_k Â'^k · (Â' − Â) · H_{k+1}
//
// The user's row of this takes a walk from the user. Its product with that new row takes a walk back to the
// items. Both carry one number for each node, not a vector, so the lanes hold different trials. A walk visits
// only the edges that it has reached, and its last step only the nodes that are asked for. Each lane adds in
// the order of the nodes, so no result depends on the other trials.
#pragma once

#include "core/dense.h"

namespace cfrec::CFREC_LEVEL {

struct Propagation {
  static constexpr Occupancy kOccupancy{.teams = 2, .groups = 8};

  const int64_t *offsets, *user, *begin, *length;
  const int32_t *neighbours, *ends, *wanted;
  const float *strengths, *layers, *table, *alpha;
  const float *user_stretch, *stretch, *link;  // ρ − 1 at the user and at each end, and the entries of C
  float* scores;
  int64_t trials;
  int depth, nodes, dim, first_item, columns;

  explicit Propagation(const Arguments& args)
      : offsets(args.pointer<int64_t>("offsets")),
        user(args.pointer<int64_t>("user")),
        begin(args.pointer<int64_t>("begin")),
        length(args.pointer<int64_t>("length")),
        neighbours(args.pointer<int32_t>("neighbours")),
        ends(args.pointer<int32_t>("ends")),
        wanted(args.pointer<int32_t>("wanted")),
        strengths(args.pointer<float>("strengths")),
        layers(args.pointer<float>("layers")),
        table(args.pointer<float>("table")),
        alpha(args.pointer<float>("alpha")),
        user_stretch(args.pointer<float>("user_stretch")),
        stretch(args.pointer<float>("stretch")),
        link(args.pointer<float>("link")),
        scores(args.pointer<float>("scores")),
        trials(args.size("scores", 0)),
        depth(args.size("layers", 0) - 1),
        nodes(args.size("layers", 1)),
        dim(args.size("layers", 2)),
        first_item(args.number("first_item")),
        columns(args.size("scores", 1)) {}

  Queue queue(const Arguments&) const { return {(trials + kLanes - 1) / kLanes}; }

  struct Work {
    Matrix vectors;  // the user's new vector, a row for each trial
    Matrix across;   // the same, a lane for each trial
    uint8_t* asked;
    Matrix walk;  // [nodes][lanes]
  };

  CF_ANYWHERE Work plan(Scratch& scratch, int) const {
    return {scratch.matrix(kLanes, dim), Matrix{scratch.take(dim * kLanes), kLanes},
            scratch.take<uint8_t>(round_up(nodes, 128)),
            Matrix{scratch.take(int64_t(nodes) * kLanes), kLanes}};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t task) const {
    const int64_t first = task * kLanes;
    const int count = least<int64_t>(kLanes, trials - first);
    find_vectors(team, work, first, count);
    find_scores(team, work, first, count);
    for (int lane = 0; lane < count; ++lane) {
      const int64_t start = (first + lane) * columns;
      each(team, columns, [&](int i) CF_LAMBDA {
        scores[start + i] = work.walk[first_item + (wanted ? wanted[start + i] : i)][lane];
      });
    }
  }

 private:
  CF_INLINE const float* layer(int k, int node) const { return layers + (int64_t(k) * nodes + node) * dim; }
  CF_INLINE const float* own(int node) const { return table + int64_t(node) * dim; }

  CF_INLINE void find_vectors(Team team, const Work& work, int64_t first, int count) const {
    clear(team, work.walk, 0, first_item);
    each(team, nodes, [&](int node) CF_LAMBDA { work.asked[node] = 0; });
    each_group(team, count, [&](int lane) CF_LAMBDA {
      const int64_t trial = first + lane;
      for (int i = 0; i < dim; i += kLanes) store(work.vectors[lane] + i, load(layer(0, user[trial]) + i));
      put_once(work.walk[user[trial]] + lane, 1.f);
      each_end(trial, depth % 2, [&](int node, float) CF_LAMBDA { put_once<uint8_t>(work.asked + node, 1); });
    });
    const auto add = [&](int lane, float weight, const float* row) CF_LAMBDA {
      float* vector = work.vectors[lane];
      for (int i = 0; i < dim; i += kLanes) store(vector + i, load(vector + i) + weight * load(row + i));
    };
    for (int k = 0; k < depth; ++k) {
      const bool to_items = k % 2 == 0;
      each_group(team, count, [&](int lane) CF_LAMBDA {
        each_end(first + lane, !to_items, [&](int node, float grown) CF_LAMBDA {
          const float change = grown * work.walk[node][lane];
          add(lane, change, layer(k, node));
          add(lane, -alpha[k] * change, own(node));
          increase(work.walk[node] + lane, change);
        });
      });
      step(team, work, to_items, k == depth - 1);
      each_group(team, count, [&](int lane) CF_LAMBDA {
        cross(
            first + lane, to_items, [&](int node) CF_LAMBDA { return work.walk[node][lane]; },
            [&](int node, float grown, float crossing) CF_LAMBDA {
              const float change = crossing + grown * (work.walk[node][lane] + crossing);
              add(lane, change, layer(k + 1, node));
              increase(work.walk[node] + lane, change);
            });
      });
    }
  }

  CF_INLINE void find_scores(Team team, const Work& work, int64_t first, int count) const {
    clear(team, work.walk, depth % 2 ? 0 : first_item, depth % 2 ? first_item : nodes);
    each(team, nodes - first_item, [&](int item) CF_LAMBDA { work.asked[first_item + item] = !wanted; });
    each(team, wanted ? count * columns : 0,
         [&](int i) CF_LAMBDA { work.asked[first_item + wanted[first * columns + i]] = 1; });
    const auto score = [&](int lane, const float* row)
                           CF_LAMBDA { return dot(work.vectors[lane], row, dim); };
    for (int k = depth - 1; k >= 0; --k) {
      const bool to_items = k % 2 == 0;
      each_group(team, count, [&](int lane) CF_LAMBDA {
        each_end(first + lane, !to_items, [&](int node, float grown) CF_LAMBDA {
          increase(work.walk[node] + lane, grown * (work.walk[node][lane] + score(lane, layer(k + 1, node))));
        });
      });
      step(team, work, to_items, k == 0);
      each_group(team, count, [&](int lane) CF_LAMBDA {
        cross(
            first + lane, to_items,
            [&](int node) CF_LAMBDA { return work.walk[node][lane] + score(lane, layer(k + 1, node)); },
            [&](int node, float grown, float crossing) CF_LAMBDA {
              const float before = score(lane, layer(k, node)) - alpha[k] * score(lane, own(node));
              increase(work.walk[node] + lane,
                       crossing + grown * (work.walk[node][lane] + crossing + before));
            });
      });
    }
    each(team, dim * kLanes, [&](int i) CF_LAMBDA {
      work.across.data[i] = i % kLanes < count ? work.vectors[i % kLanes][i / kLanes] : 0.f;
    });
    each_group(team, nodes - first_item, [&](int item) CF_LAMBDA {
      float* change = work.walk[first_item + item];
      if (work.asked[first_item + item])
        store(change, load(change) + combine(layer(0, first_item + item), dim, work.across, 0));
    });
  }

  // body(node, ρ − 1) for the ends of a trial's changed edges on one side.
  template <class Body>
  CF_INLINE void each_end(int64_t trial, bool items, Body body) const {
    for (int64_t i = 0, at = begin[trial]; i < (items ? length[trial] : 1); ++i)
      body(items ? ends[at + i] : user[trial], items ? stretch[at + i] : user_stretch[trial]);
  }

  // body(node, ρ − 1, what C brings there from value(node) on the other side).
  template <class Value, class Body>
  CF_INLINE void cross(int64_t trial, bool to_items, Value value, Body body) const {
    float sent = 0.f;
    int64_t from = begin[trial], to = from;
    each_end(trial, !to_items,
             [&](int node, float) CF_LAMBDA { sent += (to_items ? 1.f : link[from++]) * value(node); });
    each_end(trial, to_items, [&](int node, float grown) CF_LAMBDA {
      body(node, grown, (to_items ? link[to++] : 1.f) * sent);
    });
  }

  CF_INLINE static void increase(float* at, float by) {
    const float sum = *at + by;
    sync_lanes();
    put_once(at, sum);
  }

  CF_INLINE static void clear(Team team, Matrix walk, int from, int end) {
    each_group(team, end - from, [&](int i) CF_LAMBDA { store(walk[from + i], Lanes{}); });
  }

  // One side of the walk ← Â · the other side. The last step has a value only where it is `asked`.
  CF_INLINE void step(Team team, const Work& work, bool to_items, bool last) const {
    const int from = to_items ? first_item : 0, end = to_items ? nodes : first_item;
    if (last) return gather(team, {offsets, neighbours, strengths}, work.walk, from, end, work.asked);
    clear(team, work.walk, from, end);
    scatter(team, {offsets, neighbours, strengths}, work.walk, to_items ? 0 : first_item,
            to_items ? first_item : nodes);
  }

  struct Edges {
    const int64_t* offsets;
    const int32_t* neighbours;
    const float* strengths;
  };

  CF_APART static void scatter(Team team, Edges edges, Matrix walk, int from, int end) {
    for (int node = from; node < end; ++node) {
      const Lanes value = load(walk[node]);
      if (!lanes_above(magnitude(value), Lanes{})) continue;
      const int64_t start = edges.offsets[node];
      each_group(team, edges.offsets[node + 1] - start, [&](int i) CF_LAMBDA {
        float* to = walk.data + int64_t(edges.neighbours[start + i]) * kLanes;
        store(to, load(to) + edges.strengths[start + i] * value);
      });
    }
    team.sync();
  }

  CF_APART static void gather(Team team, Edges edges, Matrix walk, int from, int end, const uint8_t* asked) {
    each_group(team, end - from, [&](int i) CF_LAMBDA {
      if (!asked[from + i]) return;
      const auto term = [&](int64_t at) CF_LAMBDA {
        return edges.strengths[at] * load(walk.data + int64_t(edges.neighbours[at]) * kLanes);
      };
      Lanes a{}, b{}, c{}, d{};
      int64_t at = edges.offsets[from + i];
      const int64_t stop = edges.offsets[from + i + 1];
      for (; at + 4 <= stop; at += 4) a += term(at), b += term(at + 1), c += term(at + 2), d += term(at + 3);
      for (; at < stop; ++at) a += term(at);
      store(walk[from + i], (a + b) + (c + d));
    });
  }
};

}  // namespace cfrec::CFREC_LEVEL
