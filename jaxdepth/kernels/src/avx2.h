// The AVX-512 types and instructions that the kernels use, on pairs of AVX2 registers.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>

#define INLINE [[gnu::always_inline]] inline

namespace avx2 {

// Sixteen words. Arithmetic takes them for floats, and a comparison sets all of a word's bits.
struct Wide {
  Wide() = default;
  INLINE Wide(__m256 low, __m256 high) : low(low), high(high) {}
  INLINE Wide(__m256i low, __m256i high) : low((__m256)low), high((__m256)high) {}
  INLINE Wide(float value) : low(_mm256_set1_ps(value)), high(low) {}
  __m256 low, high;
};

#define UNARY(name, expression)                       \
  INLINE Wide name(Wide x) {                          \
    const auto half = [](__m256 a) { return expression; }; \
    return {half(x.low), half(x.high)};               \
  }
#define BINARY(name, expression)                                \
  INLINE Wide name(Wide x, Wide y) {                            \
    const auto half = [](__m256 a, __m256 b) { return expression; }; \
    return {half(x.low, y.low), half(x.high, y.high)};          \
  }

UNARY(operator-, -a)
UNARY(abs_ps, _mm256_andnot_ps(_mm256_set1_ps(-0.f), a))
UNARY(floor_ps, _mm256_floor_ps(a))
UNARY(round_ps, _mm256_round_ps(a, _MM_FROUND_TO_NEAREST_INT))
UNARY(cvtepi32_ps, _mm256_cvtepi32_ps((__m256i)a))
UNARY(cvttps_epi32, _mm256_cvttps_epi32(a))
BINARY(operator+, a + b)
BINARY(operator-, a - b)
BINARY(operator*, a* b)
BINARY(operator/, a / b)
BINARY(operator&, _mm256_and_ps(a, b))
BINARY(operator|, _mm256_or_ps(a, b))
BINARY(operator>, _mm256_cmp_ps(a, b, _CMP_GT_OQ))
BINARY(operator<, _mm256_cmp_ps(a, b, _CMP_LT_OQ))
BINARY(operator<=, _mm256_cmp_ps(a, b, _CMP_LE_OQ))
BINARY(operator==, _mm256_cmp_ps(a, b, _CMP_EQ_OQ))
BINARY(min_ps, _mm256_min_ps(a, b))
BINARY(max_ps, _mm256_max_ps(a, b))
BINARY(add_epi32, _mm256_add_epi32((__m256i)a, (__m256i)b))
BINARY(mullo_epi32, _mm256_mullo_epi32((__m256i)a, (__m256i)b))
#undef UNARY
#undef BINARY

INLINE void operator+=(Wide& x, Wide y) { x = x + y; }
INLINE void operator*=(Wide& x, Wide y) { x = x * y; }

INLINE Wide Where(Wide which, Wide yes, Wide no) {
  return {_mm256_blendv_ps(no.low, yes.low, which.low),
          _mm256_blendv_ps(no.high, yes.high, which.high)};
}
INLINE Wide fmadd_ps(Wide a, Wide b, Wide c) {
  return {_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}
INLINE Wide set1_epi32(int value) { return {_mm256_set1_epi32(value), _mm256_set1_epi32(value)}; }
INLINE Wide slli_epi32(Wide x, int n) {
  return {_mm256_slli_epi32((__m256i)x.low, n), _mm256_slli_epi32((__m256i)x.high, n)};
}
INLINE Wide srli_epi32(Wide x, int n) {
  return {_mm256_srli_epi32((__m256i)x.low, n), _mm256_srli_epi32((__m256i)x.high, n)};
}
// For whole powers from -126 to 127.
INLINE Wide scalef_ps(Wide x, Wide power) { return x * slli_epi32(cvttps_epi32(power + 127), 23); }
INLINE Wide gather(Wide at, const void* base) {
  return {_mm256_i32gather_epi32((const int*)base, (__m256i)at.low, 4),
          _mm256_i32gather_epi32((const int*)base, (__m256i)at.high, 4)};
}
INLINE float reduce_add_ps(Wide x) {
  const __m256 v = x.low + x.high;
  return v[0] + v[1] + (v[2] + v[3]) + (v[4] + v[5] + (v[6] + v[7]));
}
INLINE float reduce_max_ps(Wide x) {
  const __m256 v = _mm256_max_ps(x.low, x.high);
  float top = v[0];
  for (int n = 1; n < 8; ++n) top = v[n] > top ? v[n] : top;
  return top;
}

// A mask has one bit for each word.
INLINE Wide Spread(uint16_t mask) {
  const __m256i bits = _mm256_set1_epi32(mask);
  return {_mm256_sllv_epi32(bits, _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24)),
          _mm256_sllv_epi32(bits, _mm256_setr_epi32(23, 22, 21, 20, 19, 18, 17, 16))};
}
INLINE uint16_t Bits(Wide x) { return _mm256_movemask_ps(x.low) | _mm256_movemask_ps(x.high) << 8; }
INLINE Wide mask_mov(Wide no, uint16_t mask, Wide yes) {
  return mask == 0xffff ? yes : Where(Spread(mask), yes, no);
}
INLINE Wide load(const void* at) {
  return {_mm256_loadu_ps((const float*)at), _mm256_loadu_ps((const float*)at + 8)};
}
INLINE void store(void* at, Wide x) {
  _mm256_storeu_ps((float*)at, x.low), _mm256_storeu_ps((float*)at + 8, x.high);
}
INLINE Wide maskz_load(uint16_t mask, const void* at) {
  if (mask == 0xffff) return load(at);
  const Wide which = Spread(mask);
  return {_mm256_maskload_ps((const float*)at, (__m256i)which.low),
          _mm256_maskload_ps((const float*)at + 8, (__m256i)which.high)};
}
template <class T>
void CopyMasked(void* to, const void* from, uint32_t mask) {
  for (; mask; mask &= mask - 1) ((T*)to)[__builtin_ctz(mask)] = ((T*)from)[__builtin_ctz(mask)];
}
template <class T, class Vector>
INLINE void mask_store(void* at, uint16_t mask, Vector x) {
  T values[16];
  if (mask == 0xffff) {
    if constexpr (sizeof(T) == 4) store(at, x);
    else _mm256_storeu_si256((__m256i*)at, x);
    return;
  }
  std::memcpy(values, &x, sizeof values);
  CopyMasked<T>(at, values, mask);
}

// Sixteen halves of words, for bfloat16, and sixteen bytes.
INLINE __m256i maskz_load_halves(uint16_t mask, const void* at) {
  if (mask == 0xffff) return _mm256_loadu_si256((const __m256i*)at);
  uint16_t values[16] = {};
  CopyMasked<uint16_t>(values, at, mask);
  return _mm256_loadu_si256((const __m256i*)values);
}
INLINE Wide cvtepu16_epi32(__m256i x) {
  return {_mm256_cvtepu16_epi32(_mm256_castsi256_si128(x)),
          _mm256_cvtepu16_epi32(_mm256_extracti128_si256(x, 1))};
}
INLINE __m256i cvtepi32_epi16(Wide x) {  // for values below 65536
  return _mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)x.low, (__m256i)x.high), 0xd8);
}
INLINE __m128i mask_set1_epi8(__m128i x, uint16_t mask, char value) {
  const __m128i bytes = _mm_set_epi64x(0x0101010101010101ULL * (mask >> 8),
                                       0x0101010101010101ULL * (mask & 255));
  const __m128i bit = _mm_set1_epi64x(0x8040201008040201ULL);
  return _mm_blendv_epi8(x, _mm_set1_epi8(value), _mm_cmpeq_epi8(bytes & bit, bit));
}

}  // namespace avx2

#undef INLINE
using avx2::Where;
#define __m512 avx2::Wide
#define __m512i avx2::Wide
#define _mm512_set1_ps avx2::Wide
#define _mm512_set1_epi32 avx2::set1_epi32
#define _mm512_abs_ps avx2::abs_ps
#define _mm512_min_ps avx2::min_ps
#define _mm512_max_ps avx2::max_ps
#define _mm512_floor_ps avx2::floor_ps
#define _mm512_roundscale_ps(x, zero) avx2::round_ps(x)
#define _mm512_scalef_ps avx2::scalef_ps
#define _mm512_fmadd_ps avx2::fmadd_ps
#define _mm512_add_epi32 avx2::add_epi32
#define _mm512_mullo_epi32 avx2::mullo_epi32
#define _mm512_slli_epi32 avx2::slli_epi32
#define _mm512_srli_epi32 avx2::srli_epi32
#define _mm512_cvtepi32_ps avx2::cvtepi32_ps
#define _mm512_cvttps_epi32 avx2::cvttps_epi32
#define _mm512_cvtepu16_epi32 avx2::cvtepu16_epi32
#define _mm512_reduce_add_ps avx2::reduce_add_ps
#define _mm512_reduce_max_ps avx2::reduce_max_ps
#define _mm512_i32gather_epi32(at, base, four) avx2::gather(at, base)
#define _mm512_cmp_ps_mask(a, b, greater) avx2::Bits((a) > (b))
#define _mm512_mask_mov_ps avx2::mask_mov
#define _mm512_maskz_mov_ps(mask, x) avx2::mask_mov(0.f, mask, x)
#define _mm512_mask_max_ps(no, mask, a, b) avx2::mask_mov(no, mask, avx2::max_ps(a, b))
#define _mm512_load_ps avx2::load
#define _mm512_loadu_ps avx2::load
#define _mm512_load_si512 avx2::load
#define _mm512_store_ps avx2::store
#define _mm512_storeu_ps avx2::store
#define _mm512_store_si512 avx2::store
#define _mm512_maskz_loadu_ps avx2::maskz_load
#define _mm512_maskz_loadu_epi32 avx2::maskz_load
#define _mm512_mask_loadu_ps(no, mask, at) avx2::mask_mov(no, mask, avx2::maskz_load(mask, at))
#define _mm512_mask_storeu_ps avx2::mask_store<uint32_t>
#define _mm512_mask_storeu_epi32 avx2::mask_store<uint32_t>
#define _mm256_mask_storeu_epi16 avx2::mask_store<uint16_t>
#define _mm256_maskz_loadu_epi16 avx2::maskz_load_halves
#define _mm512_castsi256_si512(low) (low)
#define _mm512_inserti64x4(low, high, one) avx2::Wide(low, high)
#define _mm_mask_set1_epi8 avx2::mask_set1_epi8
#define _mm_cmpeq_epi8_mask(a, b) _mm_movemask_epi8(_mm_cmpeq_epi8(a, b))
