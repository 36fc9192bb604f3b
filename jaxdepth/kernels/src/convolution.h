// Channels-last convolution in float32 or bfloat16, with float32 sums in a fixed order.
//
// Strides and padding never appear here. convolution.py turns them into one table for each image
// axis (see Axis), so one routine serves the forward pass and the input gradient.
#pragma once

#include <vector>

#include "tasks.h"

// Row 0 of the table lists the output positions in the order of work. Each later row is a slot:
// a kernel tap, then the input position that it reads for each output position, or -1 for none.
struct Axis {
  explicit Axis(const In& table)
      : data(Data<int32_t>(table)), slots(table.dimensions()[0] - 1),
        size(table.dimensions()[1] - 1) {}
  int output(int i) const { return data[1 + i]; }
  int tap(int slot) const { return data[(slot + 1) * (size + 1)]; }
  int input(int slot, int i) const { return data[(slot + 1) * (size + 1) + 1 + i]; }
  const int32_t* data;
  int slots, size;
};
constexpr int kMaxSlots = 16;  // MAX_SLOTS in convolution.py

// Walks over the output pixels of a batch, columns fastest.
struct Pixel {
  Pixel(int64_t index, int rows, int cols)
      : n(index / cols / rows), i(index / cols % rows), j(index % cols), rows(rows), cols(cols) {}
  void Next() {
    if (++j < cols) return;
    j = 0;
    if (++i == rows) i = 0, ++n;
  }
  int64_t n;
  int i, j, rows, cols;
};

// Output channels are handled in blocks of this many vectors.
inline int BlockVectors(int64_t channels) {
  if (kFewRegisters) return 1;
  return channels > 32 ? 4 : channels > 16 ? 2 : 1;
}
