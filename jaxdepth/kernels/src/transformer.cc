// The forward passes of self-attention and of the GELU.
#include <vector>

#include "tasks.h"

namespace {

constexpr int kHead = 64, kQueries = 6;  // 6 x 64 sums fill 24 registers

// One head of one image. `at` is its first query, and `to` its first result.
template <bool kHalf>
void Attend(Tensor qkv, int64_t at, Tensor y, int64_t to, int64_t tokens, int64_t width) {
  constexpr int kPerWord = kHalf ? 2 : 1, kWords = kHead / kPerWord;
  const int64_t padded = CeilDiv(tokens, 64) * 64, stride = 3 * width;
  const auto token = [&](int64_t n) { return (Word*)qkv.data + (at + n * stride) / kPerWord; };

  std::vector<Lanes> keys(padded / 16 * kWords), values(padded / kPerWord * 4);
  for (int64_t n = 0; n < tokens; ++n)
    for (int k = 0; k < kWords; ++k)
      keys[(n / 64 * kWords + k) * 4 + n % 64 / 16].word[n % 16] = token(n)[width / kPerWord + k];
  for (int64_t n = 0; n < tokens; n += kPerWord)
    for (int v = 0; v < 4; ++v) {
      const int64_t from = at + n * stride + 2 * width + 16 * v;
      __m512i word = (__m512i)qkv.Load(from);
      if constexpr (kHalf)
        word = Pair(Narrow((Floats)word), Narrow(qkv.Load(from + stride, -(n + 1 < tokens))));
      _mm512_store_si512(&values[n / kPerWord * 4 + v], word);
    }

  std::vector<float> logits(kQueries * padded);
  std::vector<Word> weights(kQueries * padded / kPerWord);
  for (int64_t first = 0; first < tokens; first += kQueries) {
    const Word* rows[kQueries];
    for (int m = 0; m < kQueries; ++m) rows[m] = token(std::min(first + m, tokens - 1));
    for (int64_t n = 0; n < padded; n += 64) {
      Floats sum[kQueries][4] = {};
      Accumulate<kHalf>(sum, rows, &keys[n / 16 * kWords], kWords);
#pragma GCC unroll 32
      for (int e = 0; e < kQueries * 4; ++e)
        Store(&logits[e / 4 * padded + n + e % 4 * 16], sum[e / 4][e % 4]);
    }
    float totals[kQueries];
    for (int m = 0; m < kQueries; ++m) {
      const float* row = &logits[m * padded];
      Floats top = All(row[0]), total = All(0);
      for (int64_t n = 0; n < tokens; n += 16)
        top = _mm512_mask_max_ps(top, First(tokens - n), top, Load(row + n));
      top = All(_mm512_reduce_max_ps(top));
      for (int64_t n = 0; n < tokens; n += 16) {
        const Floats e = _mm512_maskz_mov_ps(First(tokens - n), Exp((Load(row + n) - top) / 8.f));
        Tensor{weights.data(), kHalf}.Store(m * padded + n, e);
        total += e;
      }
      totals[m] = _mm512_reduce_add_ps(total);
      rows[m] = &weights[m * padded / kPerWord];
    }
    Floats sum[kQueries][4] = {};
    Accumulate<kHalf>(sum, rows, values.data(), CeilDiv(tokens, kPerWord));
#pragma GCC unroll 32
    for (int e = 0; e < kQueries * 4; ++e)
      if (first + e / 4 < tokens)
        y.Store(to + (first + e / 4) * width + e % 4 * 16, sum[e / 4][e % 4] / totals[e / 4]);
  }
}

// qkv: (images, tokens, 3 * width). y: (images, tokens, width).
ffi::Future Attention(ffi::ThreadPool pool, In qkv, Out output) {
  const auto shape = output->dimensions();
  const int64_t tokens = shape[1], width = shape[2], heads = width / kHead;
  return ForEachTask(pool, shape[0] * heads, [=, x = View(qkv), y = View(*output)](int64_t task) {
    const int64_t image = task / heads * tokens * width, head = task % heads * kHead;
    (x.half ? Attend<true> : Attend<false>)(x, 3 * image + head, y, image + head, tokens, width);
  });
}

// The normal tail comes from formula 7.1.26 of Abramowitz and Stegun, good to 1e-7.
inline Floats Gelu(Floats x) {
  const Floats t = 1.f / (1.f + 0.3275911f * 0.70710678f * Abs(x));
  Floats series = All(1.061405429f);
  for (float c : {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f})
    series = series * t + c;
  const Floats tail = 0.5f * series * t * Exp(Max(All(-60.f), -0.5f * x * x));
  return x * Where(x > 0, 1.f - tail, tail);
}

// y = gelu(x + bias), for a multiple of 16 channels.
ffi::Future BiasedGelu(ffi::ThreadPool pool, In input, In biases, Out output) {
  const int64_t width = biases.element_count(), rows = input.element_count() / width;
  return ForEachTask(pool, CeilDiv(rows, 32), [=, x = View(input), y = View(*output),
                                               bias = Data(biases)](int64_t part) {
    for (int64_t row = 32 * part; row < std::min(32 * part + 32, rows); ++row)
      for (int64_t c = 0; c < width; c += 16)
        y.Store(row * width + c, Gelu(x.Load(row * width + c) + Load(bias + c)));
  });
}

}  // namespace

KERNEL(attention, Attention, .Arg<In>().Ret<In>());
KERNEL(biased_gelu, BiasedGelu, .Arg<In>().Arg<In>().Ret<In>());
