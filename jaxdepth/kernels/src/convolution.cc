// Channels-last convolution for AVX-512, in float32 or bfloat16, with float32 sums.
//
// Strides and padding never appear here. convolution.py turns them into one table for each image
// axis (see Axis), so one routine serves the forward pass and the input gradient.
//
// Both precisions work on 32-bit words. A word holds one float, or the two bfloat16 values that
// one lane of vdpbf16ps multiplies and adds. Every sum has a fixed order, so results repeat.
#include <immintrin.h>

#include <cstdint>
#include <cstring>
#include <vector>

#include "tasks.h"

namespace {

using Word = uint32_t;
using Table = ffi::BufferR2<ffi::S32>;
struct alignas(64) Lanes { Word word[16]; };

// Row 0 of the table lists the output positions in the order of work. Each later row is a slot:
// a kernel tap, then the input position that it reads for each output position, or -1 for none.
struct Axis {
  explicit Axis(const Table& table)
      : data(table.typed_data()), slots(table.dimensions()[0] - 1), size(table.dimensions()[1] - 1) {}
  int output(int i) const { return data[1 + i]; }
  int tap(int slot) const { return data[(slot + 1) * (size + 1)]; }
  int input(int slot, int i) const { return data[(slot + 1) * (size + 1) + 1 + i]; }
  const int32_t* data;
  int slots, size;
};
constexpr int kMaxSlots = 16;               // MAX_SLOTS in convolution.py
constexpr int64_t kAbsent = -(1LL << 60);   // stays negative when offsets are added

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

template <bool kHalf>
inline __m512 MultiplyAdd(__m512 sum, __m512i a, __m512i b) {
  if constexpr (kHalf) return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
  else return _mm512_fmadd_ps((__m512)a, (__m512)b, sum);
}

inline __mmask16 First(int64_t n) { return (1u << std::clamp<int64_t>(n, 0, 16)) - 1; }
inline __m256i Narrow(__m512 v) { return (__m256i)_mm512_cvtneps_pbh(v); }
inline __m512i Pair(__m256i low, __m256i high) {
  return _mm512_cvtepu16_epi32(low) | _mm512_slli_epi32(_mm512_cvtepu16_epi32(high), 16);
}

// Output channels are handled in blocks of this many vectors.
inline int BlockVectors(int64_t channels) { return channels > 32 ? 4 : channels > 16 ? 2 : 1; }

struct Convolution {
  const Word* x;
  const float* kernel;
  void* y;
  Axis rows, cols;
  int64_t batch, height, width, words, in, out, kernel_rows, kernel_cols;
  bool transposed, half_output;
};

// Lays out one block of output channels as [tap][input word][vector].
template <bool kHalf, int NR>
void PackKernel(const Convolution& c, int64_t first, Lanes* packed) {
  constexpr int kPerWord = kHalf ? 2 : 1;
  const int64_t taps = c.kernel_rows * c.kernel_cols;
  for (int64_t t = 0; t < taps; ++t, packed += c.words * NR) {
    const float* w = c.kernel + t * c.in * c.out;
    if (!c.transposed) {
      for (int64_t k = 0; k < c.words; ++k)
        for (int v = 0; v < NR; ++v) {
          const __mmask16 mask = First(c.out - first - 16 * v);
          const float* row = w + k * kPerWord * c.out + first + 16 * v;
          __m512i word = _mm512_maskz_loadu_epi32(mask, row);
          if constexpr (kHalf) {
            const __m512 next = _mm512_maskz_loadu_ps(2 * k + 1 < c.in ? mask : 0, row + c.out);
            word = Pair(Narrow((__m512)word), Narrow(next));
          }
          _mm512_store_si512(packed + k * NR + v, word);
        }
      continue;
    }
    for (int64_t k = 0; k < c.words; k += 16)
      for (int o = 0; o < 16 * NR; ++o) {
        const float* row = w + (first + o) * c.in + k * kPerWord;
        const int64_t left = first + o < c.out ? c.in - k * kPerWord : 0;
        __m512i word = _mm512_maskz_loadu_epi32(First(left), row);
        if constexpr (kHalf)
          word = (__m512i)_mm512_cvtne2ps_pbh(_mm512_maskz_loadu_ps(First(left - 16), row + 16),
                                              (__m512)word);
        Lanes line;
        _mm512_store_si512(&line, word);
        for (int64_t l = 0, n = std::min<int64_t>(16, c.words - k); l < n; ++l)
          packed[(k + l) * NR + o / 16].word[o % 16] = line.word[l];
      }
  }
}

// Computes one block of channels for pixels [begin, end), MR pixels at a time, in registers.
template <bool kHalf, int MR, int NR>
void ConvolveBlock(const Convolution& c, int64_t first, int64_t begin, int64_t end) {
  const int64_t words = c.words;
  std::unique_ptr<Lanes[]> packed(new Lanes[c.kernel_rows * c.kernel_cols * words * NR]);
  PackKernel<kHalf, NR>(c, first, packed.get());
  const std::vector<Word> zeros(words);
  Pixel pixel(begin, c.rows.size, c.cols.size);
  for (int64_t p = begin; p < end; p += MR) {
    const int count = std::min<int64_t>(MR, end - p);
    int64_t row_at[kMaxSlots][MR], col_at[kMaxSlots][MR], output_at[MR];
    unsigned rows_used = 0, cols_used = 0;
    for (int m = 0; m < MR; ++m) {
      for (int a = 0; a < c.rows.slots; ++a) {
        const int at = m < count ? c.rows.input(a, pixel.i) : -1;
        row_at[a][m] = at < 0 ? kAbsent : (pixel.n * c.height + at) * c.width * words;
        rows_used |= unsigned(at >= 0) << a;
      }
      for (int b = 0; b < c.cols.slots; ++b) {
        const int at = m < count ? c.cols.input(b, pixel.j) : -1;
        col_at[b][m] = at < 0 ? kAbsent : at * words;
        cols_used |= unsigned(at >= 0) << b;
      }
      const int64_t row = pixel.n * c.rows.size + c.rows.output(pixel.i);
      output_at[m] = (row * c.cols.size + c.cols.output(pixel.j)) * c.out + first;
      pixel.Next();
    }
    __m512 sum[MR][NR];
#pragma GCC unroll 32
    for (int e = 0; e < MR * NR; ++e) sum[e / NR][e % NR] = _mm512_setzero_ps();
    for (unsigned rows = rows_used; rows; rows &= rows - 1)
      for (unsigned cols = cols_used; cols; cols &= cols - 1) {
        const int a = __builtin_ctz(rows), b = __builtin_ctz(cols);
        const Word* x[MR];
#pragma GCC unroll 32
        for (int m = 0; m < MR; ++m) {
          const int64_t at = row_at[a][m] + col_at[b][m];
          x[m] = at < 0 ? zeros.data() : c.x + at;
        }
        const Lanes* w = &packed[(c.rows.tap(a) * c.kernel_cols + c.cols.tap(b)) * words * NR];
        int64_t k = 0;
        do {
#pragma GCC unroll 32
          for (int e = 0; e < MR * NR; ++e)
            sum[e / NR][e % NR] = MultiplyAdd<kHalf>(
                sum[e / NR][e % NR], _mm512_set1_epi32(x[e / NR][k]), _mm512_load_si512(w + e % NR));
          w += NR;
        } while (++k < words);
      }
#pragma GCC unroll 32
    for (int e = 0; e < MR * NR; ++e) {
      const int m = e / NR, v = e % NR;
      if (m >= count) continue;
      const __mmask16 mask = First(c.out - first - 16 * v);
      const int64_t at = output_at[m] + 16 * v;
      if (c.half_output) _mm256_mask_storeu_epi16((uint16_t*)c.y + at, mask, Narrow(sum[m][v]));
      else _mm512_mask_storeu_ps((float*)c.y + at, mask, sum[m][v]);
    }
  }
}

// x: (n, h, w, in), with `in` made even for bfloat16. kernel: float32 (kh, kw, in, out), or
// (kh, kw, out, in) if transposed. y: (n, rows.size, cols.size, out).
ffi::Future Convolve(ffi::ThreadPool pool, ffi::AnyBuffer x, ffi::BufferR4<ffi::F32> kernel,
                     Table rows, Table cols, ffi::Result<ffi::AnyBuffer> y, bool transposed) {
  const bool half = x.element_type() == ffi::BF16;
  const auto xs = x.dimensions(), ks = kernel.dimensions();
  const Convolution c{(const Word*)x.untyped_data(), kernel.typed_data(), y->untyped_data(),
                      Axis(rows), Axis(cols), xs[0], xs[1], xs[2], xs[3] / (half ? 2 : 1),
                      ks[transposed ? 3 : 2], ks[transposed ? 2 : 3], ks[0], ks[1],
                      transposed, y->element_type() == ffi::BF16};
  const int vectors = BlockVectors(c.out);
  const int64_t blocks = CeilDiv(c.out, 16 * vectors), pixels = c.batch * c.rows.size * c.cols.size;
  // Each task packs its own copy of the kernel, so it needs enough pixels to repay that.
  const int64_t parts = std::min(CeilDiv(pixels, 1024), CeilDiv(8 * pool.num_threads(), blocks));
  const auto run =
      vectors == 4   ? (half ? ConvolveBlock<true, 6, 4> : ConvolveBlock<false, 6, 4>)
      : vectors == 2 ? (half ? ConvolveBlock<true, 8, 2> : ConvolveBlock<false, 8, 2>)
                     : (half ? ConvolveBlock<true, 10, 1> : ConvolveBlock<false, 10, 1>);
  return ForEachTask(pool, blocks * parts, [=](int64_t task) {
    const int64_t part = task / blocks;
    run(c, task % blocks * 16 * vectors, pixels * part / parts, pixels * (part + 1) / parts);
  });
}

struct KernelGradient {
  const Word* x;
  const void* dy;
  Axis rows, cols;
  int64_t batch, height, width, in, out;
};

// Adds MR input channels x NR vectors of output channels, summed over `count` pixels, to dw.
template <bool kHalf, int MR, int NR>
inline void AddOuterProducts(const Word* const* x, int64_t channel, const Lanes* dy, int count,
                             Lanes* dw) {
  __m512 sum[MR][NR];
#pragma GCC unroll 32
  for (int e = 0; e < MR * NR; ++e) sum[e / NR][e % NR] = _mm512_load_ps(dw + e);
  int p = 0;
  do {
    const Word* pixel = x[p] + channel;
#pragma GCC unroll 32
    for (int e = 0; e < MR * NR; ++e)
      sum[e / NR][e % NR] = MultiplyAdd<kHalf>(
          sum[e / NR][e % NR], _mm512_set1_epi32(pixel[e / NR]), _mm512_load_si512(dy + e % NR));
    dy += NR;
  } while (++p < count);
#pragma GCC unroll 32
  for (int e = 0; e < MR * NR; ++e) _mm512_store_ps(dw + e, sum[e / NR][e % NR]);
}

// Sums one block of output channels over pixels [begin, end). In bfloat16 the sum runs over
// pairs of images: word n of x holds images n and n + batch, and dy is paired the same way here.
template <bool kHalf, int NR>
void KernelGradientBlock(const KernelGradient& c, int64_t first, int64_t begin, int64_t end,
                         float* dw) {
  constexpr int kChunk = 96, kWide = 16 / NR;  // a chunk of dy stays in the L1 cache
  const int64_t lines = c.rows.slots * c.cols.slots * c.in;
  const int64_t partner = c.batch * c.rows.size * c.cols.size * c.out;
  std::vector<Lanes> sums(lines * NR);
  const std::vector<Word> zeros(c.in);
  Pixel pixel(begin, c.rows.size, c.cols.size);
  for (int64_t start = begin; start < end; start += kChunk) {
    const int count = std::min<int64_t>(kChunk, end - start);
    Lanes dy[kChunk * NR];
    int64_t row_at[kMaxSlots][kChunk], col_at[kMaxSlots][kChunk];
    for (int p = 0; p < count; ++p, pixel.Next()) {
      for (int v = 0; v < NR; ++v) {
        const __mmask16 mask = First(c.out - first - 16 * v);
        const int64_t at = (start + p) * c.out + first + 16 * v;
        const uint16_t* half = (const uint16_t*)c.dy + at;
        _mm512_store_si512(dy + p * NR + v,
                           kHalf ? Pair(_mm256_maskz_loadu_epi16(mask, half),
                                        _mm256_maskz_loadu_epi16(mask, half + partner))
                                 : _mm512_maskz_loadu_epi32(mask, (const Word*)c.dy + at));
      }
      for (int a = 0; a < c.rows.slots; ++a) {
        const int at = c.rows.input(a, pixel.i);
        row_at[a][p] = at < 0 ? kAbsent : (pixel.n * c.height + at) * c.width * c.in;
      }
      for (int b = 0; b < c.cols.slots; ++b) {
        const int at = c.cols.input(b, pixel.j);
        col_at[b][p] = at < 0 ? kAbsent : at * c.in;
      }
    }
    for (int a = 0; a < c.rows.slots; ++a)
      for (int b = 0; b < c.cols.slots; ++b) {
        const Word* x[kChunk];
        for (int p = 0; p < count; ++p) {
          const int64_t at = row_at[a][p] + col_at[b][p];
          x[p] = at < 0 ? zeros.data() : c.x + at;
        }
        Lanes* tap = &sums[(a * c.cols.slots + b) * c.in * NR];
        int64_t k = 0;
        if (c.in % kWide == 0 || c.in > 16)
          for (; k + kWide <= c.in; k += kWide)
            AddOuterProducts<kHalf, kWide, NR>(x, k, dy, count, tap + k * NR);
        for (; k + 3 <= c.in; k += 3) AddOuterProducts<kHalf, 3, NR>(x, k, dy, count, tap + k * NR);
        for (; k < c.in; ++k) AddOuterProducts<kHalf, 1, NR>(x, k, dy, count, tap + k * NR);
      }
  }
  const int64_t channels = std::min<int64_t>(16 * NR, c.out - first);
  for (int64_t line = 0; line < lines; ++line)
    std::memcpy(dw + line * c.out + first, &sums[line * NR], channels * sizeof(float));
}

// x: words (n, h, w, in). dy: (n or 2n, rows.size, cols.size, out). The tables are those of the
// forward pass. dw: (parts, kh, kw, in, out), partial sums for the caller to add.
ffi::Future ConvolveKernelGradient(ffi::ThreadPool pool, ffi::AnyBuffer x, ffi::AnyBuffer dy,
                                   Table rows, Table cols, ffi::ResultBuffer<ffi::F32> dw) {
  const bool half = dy.element_type() == ffi::BF16;
  const auto xs = x.dimensions();
  const KernelGradient c{(const Word*)x.untyped_data(), dy.untyped_data(), Axis(rows), Axis(cols),
                         xs[0], xs[1], xs[2], xs[3], dy.dimensions()[3]};
  const int vectors = BlockVectors(c.out);
  const int64_t blocks = CeilDiv(c.out, 16 * vectors), pixels = c.batch * c.rows.size * c.cols.size;
  const int64_t parts = dw->dimensions()[0], part_size = dw->element_count() / parts;
  float* result = dw->typed_data();
  const auto run =
      vectors == 4   ? (half ? KernelGradientBlock<true, 4> : KernelGradientBlock<false, 4>)
      : vectors == 2 ? (half ? KernelGradientBlock<true, 2> : KernelGradientBlock<false, 2>)
                     : (half ? KernelGradientBlock<true, 1> : KernelGradientBlock<false, 1>);
  return ForEachTask(pool, blocks * parts, [=](int64_t task) {
    const int64_t part = task / blocks;
    run(c, task % blocks * 16 * vectors, pixels * part / parts, pixels * (part + 1) / parts,
        result + part * part_size);
  });
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxdepth_convolve, Convolve,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::BufferR4<ffi::F32>>()
                                  .Arg<Table>()
                                  .Arg<Table>()
                                  .Ret<ffi::AnyBuffer>()
                                  .Attr<bool>("transposed"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxdepth_convolve_kernel_gradient, ConvolveKernelGradient,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<Table>()
                                  .Arg<Table>()
                                  .Ret<ffi::Buffer<ffi::F32>>());
