// One user's scores. Each item has a slot; but where a sparse W reaches few of them, only those have one, in
// a hash table. With them stand the history, and the first few candidates of all the rest, which score 0.
#pragma once

#include "claim.h"
#include "core/additive/model.h"
#include "core/pack.h"

namespace cfrec::CFREC_LEVEL {

// The items that may be recommended to a user.
struct Allowed {
  Ascending listed;
  bool all;

  CF_INLINE int count() const { return listed.count; }
  CF_INLINE int at(int place) const { return all ? place : listed.at[place]; }
  CF_INLINE int below(int item) const { return all ? item : count_below(listed.at, listed.count, item); }
  CF_INLINE bool has(int item) const { return all || listed.place_of(item) >= 0; }
};

struct Slots {
  int32_t* key;          // −1 in an empty slot
  float *score, *offer;  // the offer is the score of an item that may be recommended, and else −∞
  int count = 0;
  bool hashed = false;

  CF_INLINE int start(int item) const { return uint64_t(uint32_t(item) * 2654435769u) * count >> 32; }
  CF_INLINE int next(int slot) const { return (slot + 1) & (count - 1); }
  CF_INLINE int item_in(int slot) const { return hashed ? key[slot] : slot; }
  CF_INLINE Lanes items_in(int first) const {
    if (!hashed) return positions(first);
    return per_lane([&](int lane) CF_LAMBDA { return float(key[first + lane]); });
  }

  // −1 for an item without a slot.
  CF_INLINE int find(int item) const {
    if (!hashed) return item;
    int slot = start(item);
    while (key[slot] != item && key[slot] >= 0) slot = next(slot);
    return key[slot] < 0 ? -1 : slot;
  }
  CF_INLINE int insert(int item) const {
    int slot = start(item);
    while (!claim(key + slot, item)) slot = next(slot);
    return slot;
  }

  CF_INLINE void withdraw(Team team, int item) const {
    once(team, [&]() CF_LAMBDA {
      if (const int slot = find(item); slot >= 0) offer[slot] = -kInfinity;
    });
  }

  // The largest of `values` by slot. Of those that tie, that of the lowest item.
  CF_INLINE Best best(Team team, const float* values) const {
    Best top = arg_max(team, count, [&](int r) CF_LAMBDA { return load(values + r); });
    if (hashed) {
      top.position = arg_max(team, count, [&](int r) CF_LAMBDA {
                       return load(values + r) == top.value ? -items_in(r) : splat(-kInfinity);
                     }).position;
    }
    return top;
  }
};

// The best offer in each part of the slots, so that taking one away costs a pass over its part alone.
struct Peaks {
  static constexpr int kParts = 32, kLeastSpan = 256;

  Slots of_parts;
  int32_t* slot;

  CF_ANYWHERE static Peaks plan(Scratch& scratch) {
    return {{scratch.take<int32_t>(kParts), nullptr, scratch.take(kParts), kParts, true},
            scratch.take<int32_t>(kParts)};
  }

  CF_INLINE void survey(Team team, const Slots& slots) const {
    each(team, kParts,
         [&](int part) CF_LAMBDA { of_parts.key[part] = slot[part] = 0, of_parts.offer[part] = -kInfinity; });
    for (int first = 0; first < slots.count; first += span(slots)) renew(team, slots, first);
  }

  CF_INLINE Best best(Team team) const {
    const Best part = of_parts.best(team, of_parts.offer);
    return {part.value, slot[part.position]};
  }

  // After the offer in this slot has changed.
  CF_INLINE void renew(Team team, const Slots& slots, int changed) const {
    const int size = span(slots), part = changed / size, first = part * size;
    const Slots own{slots.hashed ? slots.key + first : nullptr, nullptr, slots.offer + first,
                    least(size, slots.count - first), slots.hashed};
    const Best top = own.best(team, own.offer);
    once(team, [&]() CF_LAMBDA {
      slot[part] = first + top.position;
      of_parts.key[part] = slots.item_in(first + top.position), of_parts.offer[part] = top.value;
    });
  }

 private:
  CF_INLINE static int span(const Slots& slots) {
    return (slots.count / (kParts * kLeastSpan) + 1) * kLeastSpan;
  }
};

struct ItemScorer : ItemModel {
  Matrix sums;                                               // optional: what ItemSums gave
  const int64_t *sums_row, *allowed_begin, *allowed_length;  // a length of −1 allows all
  const int32_t* allowed_items;

  explicit ItemScorer(const Arguments& args)
      : ItemModel(args),
        sums{args.pointer<float>("sums"), args.pointer<float>("sums") ? int(args.size("sums", 1)) : 0},
        sums_row(args.pointer<int64_t>("sums_row")),
        allowed_begin(args.pointer<int64_t>("allowed_begin")),
        allowed_length(args.pointer<int64_t>("allowed_length")),
        allowed_items(args.pointer<int32_t>("allowed")) {}

  CF_INLINE Allowed allowed(int64_t user) const {
    if (!allowed_length || allowed_length[user] < 0) return {{nullptr, items}, true};
    return {{allowed_items + allowed_begin[user], int(allowed_length[user])}, false};
  }

  CF_ANYWHERE static int64_t table_size(int64_t entries) {
    int64_t size = 64;
    while (size < 2 * entries) size *= 2;
    return size;
  }

  // The most slots that a history of this length takes, with `zeros` of the items that it does not reach.
  CF_ANYWHERE int room(int count, int zeros) const {
    return offsets ? least<int64_t>(items, 2 * table_size(count * (longest_row + int64_t(1)) + zeros))
                   : items;
  }
  CF_ANYWHERE Slots plan_slots(Scratch& scratch, int count, int zeros) const {
    const int slots = room(count, zeros);
    return {scratch.take<int32_t>(offsets ? slots : 0), scratch.take(slots), scratch.take(slots)};
  }

  CF_INLINE Slots laid_out(Slots slots, int64_t user, int zeros) const {
    const Ascending own = history(user);
    int64_t entries = own.count + zeros;
    for (int h = 0; offsets && h < own.count; ++h) entries += neighbours_of(own.at[h]).count;
    slots.hashed = offsets && 2 * table_size(entries) < items;
    slots.count = slots.hashed ? table_size(entries) : items;
    return slots;
  }

  // to += factor · the item's row of W
  CF_INLINE void add_row(Team team, const Slots& slots, float* to, int item, float factor) const {
    if (!offsets) {
      return each_lanes(team, items,
                        [&](int j) CF_LAMBDA { store(to + j, load(to + j) + factor * row_lanes(item, j)); });
    }
    const Ascending row = neighbours_of(item);
    const float* own = weights + offsets[item];
    if (slots.hashed) {
      each(team, row.count, [&](int i) CF_LAMBDA { to[slots.insert(row.at[i])] += factor * own[i]; });
    } else {
      each(team, row.count, [&](int i) CF_LAMBDA { to[row.at[i]] += factor * own[i]; });
    }
  }

  // The scores of x. `is_whole` says that nothing has been removed from it.
  CF_FUNCTION void add_up(Team team, const Slots& slots, int64_t user, const float* x, bool is_whole,
                          int zeros) const {
    const Ascending own = history(user);
    if (is_whole && sums.data) {
      const float* known = sums[sums_row[user]];
      return each_lanes(team, items,
                        [&](int j) CF_LAMBDA { store(slots.score + j, before(j, items, load(known + j))); });
    }
    fill(team, slots.score, slots.count, 0.f);
    if (slots.hashed) each(team, slots.count, [&](int slot) CF_LAMBDA { slots.key[slot] = -1; });
    int h = 0;
    for (; !offsets && h + 4 <= own.count; h += 4) {
      each_lanes(team, items, [&](int j) CF_LAMBDA {
        Lanes total = load(slots.score + j);
        CF_UNROLL_4
        for (int i = h; i < h + 4; ++i) total += x[i] * row_lanes(own.at[i], j);
        store(slots.score + j, total);
      });
    }
    for (; h < own.count; ++h) {
      if (x[h] != 0.f) add_row(team, slots, slots.score, own.at[h], x[h]);
    }
    if (!slots.hashed) return;
    each(team, own.count, [&](int i) CF_LAMBDA { slots.insert(own.at[i]); });
    once(team, [&]() CF_LAMBDA {
      const Allowed open = allowed(user);
      for (int place = 0, wanted = zeros; wanted > 0 && place < open.count(); ++place) {
        if (slots.find(open.at(place)) < 0) slots.insert(open.at(place)), --wanted;
      }
    });
  }

  CF_FUNCTION void make_offers(Team team, const Slots& slots, int64_t user) const {
    const Allowed open = allowed(user);
    const Ascending own = history(user);
    const bool by_list = !open.all && !slots.hashed;
    each_lanes(team, slots.count, [&](int r) CF_LAMBDA {
      const Lanes used = slots.items_in(r) >= 0.f ? load(slots.score + r) : splat(-kInfinity);
      store(slots.offer + r, before(r, by_list ? 0 : slots.count, used, -kInfinity));
    });
    if (by_list) {
      each(team, open.count(), [&](int i) CF_LAMBDA { slots.offer[open.at(i)] = slots.score[open.at(i)]; });
    } else if (!open.all) {
      each(team, slots.count, [&](int slot) CF_LAMBDA {
        if (slots.key[slot] >= 0 && !open.has(slots.key[slot])) slots.offer[slot] = -kInfinity;
      });
    }
    each(team, own.count, [&](int h) CF_LAMBDA { slots.offer[slots.find(own.at[h])] = -kInfinity; });
  }
};

}  // namespace cfrec::CFREC_LEVEL
