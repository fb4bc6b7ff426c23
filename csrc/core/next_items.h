// Regroups by item every user's next rows, up to the item `bound`. Histories ascend, so a cursor for each
// user is all that one piece of the catalogue has to tell the next.
#pragma once

#include "core/task.h"

namespace cfrec::CFREC_LEVEL {

struct NextItems {
  static constexpr Occupancy kOccupancy{.teams = 1, .groups = 1};

  const int32_t* items;
  const float* values;
  const int64_t* end;
  int64_t *cursor, *place;  // by user and by item: the next row to read, and to write
  int32_t *users, *source;
  float* moved_values;
  int64_t user_count, room;
  int bound;

  explicit NextItems(const Arguments& args)
      : items(args.pointer<int32_t>("items")),
        values(args.pointer<float>("values")),
        end(args.pointer<int64_t>("end")),
        cursor(args.pointer<int64_t>("cursor")),
        place(args.pointer<int64_t>("place")),
        users(args.pointer<int32_t>("users")),
        source(args.pointer<int32_t>("source")),
        moved_values(args.pointer<float>("moved_values")),
        user_count(args.size("end", 0)),
        room(args.size("users", 0)),
        bound(args.number("bound")) {}

  Queue queue(const Arguments&) const { return {1}; }
  CF_ANYWHERE int plan(Scratch&, int) const { return 0; }

  CF_FUNCTION void run(Team team, int, int64_t) const {
    once(team, [&]() CF_LAMBDA {
      for (int64_t user = 0; user < user_count; ++user) {
        const int64_t later = cursor[least(user + kAhead, user_count - 1)];
        prefetch(items + later), prefetch(values + later);
        int64_t row = cursor[user];
        for (; row < end[user] && items[row] < bound; ++row) {
          const int64_t at = place[items[row]]++;
          if (at < room) users[at] = user, source[at] = row, moved_values[at] = values[row];
        }
        cursor[user] = row;
      }
    });
  }

 private:
  static constexpr int kAhead = 16;
};

}  // namespace cfrec::CFREC_LEVEL
