// Warp, SSIM and L1 in one pass over bands of rows that fit the cache, and the gradient of that.
// The plain formula is in reprojection.py. The backward pass warps again instead of storing.
//
// frames: uint32 (n, 3, h, w), with RGB in the low three bytes. inverse_depth: (n, h, w).
// projection: (n, 2, 3, 4), which takes (column, row, 1, inverse depth) into each source.
#include <vector>

#include "tasks.h"

namespace {

constexpr int kBand = 16;  // BAND in reprojection.py
constexpr float kC1 = 1e-4f, kC2 = 9e-4f, kSsim = 0.85f / 3, kL1 = 0.15f / 3, kNearest = 1e-6f;
constexpr float kCounted[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
const Floats kColumns = Load(kCounted);

inline Floats Channel(__m512i pixels, int c) {
  return _mm512_cvtepi32_ps(_mm512_srli_epi32(pixels, 8 * c) & _mm512_set1_epi32(255)) *
         (1.f / 255);
}

// The factors of SSIM = (a1 a2) / (b1 b2) for 16 windows, and their means.
struct Windows {
  Windows(const float* x, const float* y, int pitch) {
    Floats product = All(0), squares = All(0);
    mean_x = mean_y = All(0);
#pragma GCC unroll 9
    for (int e = 0; e < 9; ++e) {
      const int at = (e / 3 - 1) * pitch + e % 3 - 1;
      const Floats a = Load(x + at), b = Load(y + at);
      mean_x += a, mean_y += b, product += a * b, squares += a * a + b * b;
    }
    mean_x *= 1.f / 9, mean_y *= 1.f / 9;
    const Floats both = mean_x * mean_y, each = mean_x * mean_x + mean_y * mean_y;
    a1 = 2.f * both + kC1, a2 = 2.f * (product * (1.f / 9) - both) + kC2;
    b1 = each + kC1, b2 = squares * (1.f / 9) - each + kC2;
    inverse = 1.f / (b1 * b2), ssim = a1 * a2 * inverse;
  }
  Floats mean_x, mean_y, a1, a2, b1, b2, inverse, ssim;
};

// Rows [top, bottom) of one target image, with scratch planes that have a margin on every side.
class Band {
 public:
  enum Plane { kTarget = 0, kWarped = 3, kAlongX = 6, kAlongY = 9, kFactor = 12, kPlanes = 21 };

  Band(const In& frames, const In& inverse_depth, const In& projection)
      : h(frames.dimensions()[2]),
        w(frames.dimensions()[3]),
        pitch(CeilDiv(w, 16) * 16 + 16),
        frames_(Data<Word>(frames)),
        inverse_depth_(Data(inverse_depth)),
        matrix_(Data(projection)) {}

  void Start(int64_t task, int planes, int margin) {
    n = task / CeilDiv(h, kBand), top = task % CeilDiv(h, kBand) * kBand;
    bottom = std::min(top + kBand, h), margin_ = margin;
    scratch_.assign(16 + planes * (kBand + 4) * pitch, 0.f);
    Fill(kTarget, [&](int i, int row, int j) {
      const __m512i pixels = _mm512_maskz_loadu_epi32(First(w - j), Frame(1) + row * w + j);
      for (int c = 0; c < 3; ++c) Store(Row(kTarget + c, i) + j, Channel(pixels, c));
    });
  }

  struct Point { Floats inverse_depth, x, y, inverse_z, in_front; };

  Point Project(int source, int i, int j) const {
    const float* m = Matrix(source);
    const Floats d =
        _mm512_mask_loadu_ps(All(1), First(w - j), inverse_depth_ + (n * h + i) * w + j);
    const auto line = [&](int r) {
      return m[4 * r] * (kColumns + float(j)) + (m[4 * r + 1] * i + m[4 * r + 2]) +
             m[4 * r + 3] * d;
    };
    const Floats z = line(2), inverse_z = 1.f / Max(kNearest * d, z);
    return {d, line(0) * inverse_z, line(1) * inverse_z, inverse_z,
            Where(z > kNearest * d, All(1), All(0))};
  }

  // Fills kWarped; with kSlopes also its derivatives for the position in the source.
  template <bool kSlopes>
  void Warp(int source) {
    Fill(kWarped, [&](int i, int row, int j) {
      const Point p = Project(source, row, j);
      const Floats last_x = All(w - 1), last_y = All(h - 1);
      const Floats x = Min(Max(p.x, All(0)), last_x), y = Min(Max(p.y, All(0)), last_y);  // no NaN
      const Floats left = Min(_mm512_floor_ps(x), last_x - 1.f),
                   up = Min(_mm512_floor_ps(y), last_y - 1.f);
      // Adding 0 * p keeps a NaN position visible in the loss.
      const Floats across = x - left + 0.f * p.x, down = y - up + 0.f * p.y;
      const __m512i at =
          _mm512_add_epi32(_mm512_mullo_epi32(_mm512_cvttps_epi32(up), _mm512_set1_epi32(w)),
                           _mm512_cvttps_epi32(left));
      __m512i corner[4];
      for (int e = 0; e < 4; ++e)
        corner[e] = _mm512_i32gather_epi32(at, Frame(2 * source) + e / 2 * w + e % 2, 4);
      for (int c = 0; c < 3; ++c) {
        const Floats a = Channel(corner[0], c), b = Channel(corner[2], c);
        const Floats step_a = Channel(corner[1], c) - a, step_b = Channel(corner[3], c) - b;
        const Floats upper = a + across * step_a, step = b + across * step_b - upper;
        Store(Row(kWarped + c, i) + j, upper + down * step);
        if (!kSlopes) continue;
        Store(Row(kAlongX + c, i) + j, Where(x == p.x, step_a + down * (step_b - step_a), All(0)));
        Store(Row(kAlongY + c, i) + j, Where(y == p.y, step, All(0)));
      }
    });
  }

  Windows Compare(int c, int i, int j) {
    return Windows(Row(kWarped + c, i) + j, Row(kTarget + c, i) + j, pitch);
  }
  float* Row(int plane, int i) {
    return &scratch_[16 + (plane * (kBand + 4) + i - top + 2) * pitch];
  }
  const float* Matrix(int source) const { return matrix_ + (n * 2 + source) * 12; }
  int64_t ErrorAt(int source, int i, int j) const { return ((n * 2 + source) * h + i) * w + j; }

  int h, w, pitch, top = 0, bottom = 0;
  int64_t n = 0;

 private:
  const Word* Frame(int index) const { return frames_ + (n * 3 + index) * h * w; }

  // Calls body(i, image row, column) to fill three planes, and mirrors them at the borders.
  template <class Body>
  void Fill(int plane, Body body) {
    for (int i = std::max(top - margin_, -1); i < std::min(bottom + margin_, h + 1); ++i) {
      for (int j = 0; j < w; j += 16) body(i, i < 0 ? 1 : i < h ? i : h - 2, j);
      for (int c = 0; c < 3; ++c) {
        float* row = Row(plane + c, i);
        row[-1] = row[1], row[w] = row[w - 2];
      }
    }
  }

  const Word* frames_;
  const float *inverse_depth_, *matrix_;
  int margin_ = 0;
  std::vector<float> scratch_;
};

// errors: (n, 2, h, w).
ffi::Future Reproject(ffi::ThreadPool pool, In frames, In inverse_depth, In projection,
                      Out errors) {
  const Band blank(frames, inverse_depth, projection);
  const int64_t tasks = frames.dimensions()[0] * CeilDiv(blank.h, kBand);
  return ForEachTask(pool, tasks, [=, out = View(*errors)](int64_t task) {
    Band band = blank;
    band.Start(task, Band::kAlongX, 1);
    for (int source = 0; source < 2; ++source) {
      band.Warp<false>(source);
      for (int i = band.top; i < band.bottom; ++i)
        for (int j = 0; j < band.w; j += 16) {
          Floats error = All(0);
          for (int c = 0; c < 3; ++c) {
            const Floats gap = Load(band.Row(Band::kWarped + c, i) + j) - Load(band.Row(c, i) + j);
            const Floats unlike = 0.5f - 0.5f * band.Compare(c, i, j).ssim;
            error += kSsim * Min(All(1), Max(All(0), unlike)) + kL1 * Abs(gap);
          }
          out.Store(band.ErrorAt(source, i, j), error, First(band.w - j));
        }
    }
  });
}

// A window's error changes with a warped pixel x in it by f0 + f1 x + f2 y, y being the target.
void FindFactors(Band& band, int source, const Tensor& d_errors) {
  for (int i = std::max(band.top - 1, 0); i < std::min(band.bottom + 1, band.h); ++i)
    for (int j = 0; j < band.w; j += 16) {
      const __mmask16 inside = First(band.w - j);
      const Floats weight = d_errors.Load(band.ErrorAt(source, i, j), inside) * (-kSsim / 9);
      for (int c = 0; c < 3; ++c) {
        const Windows s = band.Compare(c, i, j);
        const Floats k = Where(Abs(s.ssim) <= 1, weight * s.inverse, All(0));
        const Floats factors[] = {s.mean_y * (s.a2 - s.a1) - s.ssim * s.mean_x * (s.b2 - s.b1),
                                  -s.ssim * s.b1, s.a1};
        for (int f = 0; f < 3; ++f)
          _mm512_mask_storeu_ps(band.Row(Band::kFactor + 3 * c + f, i) + j, inside, k * factors[f]);
      }
    }
}

// The gradient for channel c of the warped pixels at (i, j).
inline Floats PixelGradient(Band& band, int c, int i, int j, Floats d_error) {
  // A pixel next to the border is mirrored into the border's windows, and counts twice there.
  const Floats column = kColumns + float(j);
  const Floats left = Where(column == 1, All(2), All(1));
  const Floats right = Where(column == float(band.w - 2), All(2), All(1));
  const float above = i == 1 ? 2 : 1, below = i == band.h - 2 ? 2 : 1;
  const auto box = [&](int f) {
    const float* at = band.Row(Band::kFactor + 3 * c + f, i) + j;
    const auto line = [&](const float* p) {
      return left * Load(p - 1) + Load(p) + right * Load(p + 1);
    };
    return above * line(at - band.pitch) + line(at) + below * line(at + band.pitch);
  };
  const Floats x = Load(band.Row(Band::kWarped + c, i) + j), y = Load(band.Row(c, i) + j);
  const Floats sign = Where(x > y, All(kL1), Where(x < y, All(-kL1), All(0)));
  return box(0) + box(1) * x + box(2) * y + sign * d_error;
}

// d_depth: (n, h, w). d_projection: (n, bands, 2, 3, 4), partial sums for the caller to add.
ffi::Future ReprojectGradient(ffi::ThreadPool pool, In frames, In inverse_depth, In projection,
                              In d_errors_in, Out d_depth_out, Out d_projection_out) {
  const Band blank(frames, inverse_depth, projection);
  const int64_t tasks = frames.dimensions()[0] * CeilDiv(blank.h, kBand);
  return ForEachTask(pool, tasks, [=, d_errors = View(d_errors_in), d_depth = View(*d_depth_out),
                                   d_projection = Data(*d_projection_out)](int64_t task) {
    Band band = blank;
    band.Start(task, Band::kPlanes, 2);
    for (int source = 0; source < 2; ++source) {
      band.Warp<true>(source);
      FindFactors(band, source, d_errors);
      const float* m = band.Matrix(source);
      Floats d_matrix[3][4] = {};
      for (int i = band.top; i < band.bottom; ++i)
        for (int j = 0; j < band.w; j += 16) {
          const __mmask16 inside = First(band.w - j);
          const Floats d_error = d_errors.Load(band.ErrorAt(source, i, j), inside);
          Floats dx = All(0), dy = All(0);
          for (int c = 0; c < 3; ++c) {
            const Floats g = _mm512_maskz_mov_ps(inside, PixelGradient(band, c, i, j, d_error));
            dx += g * Load(band.Row(Band::kAlongX + c, i) + j);
            dy += g * Load(band.Row(Band::kAlongY + c, i) + j);
          }
          const Band::Point p = band.Project(source, i, j);
          const Floats d_line[] = {dx * p.inverse_z, dy * p.inverse_z,
                                   -(dx * p.x + dy * p.y) * p.inverse_z * p.in_front};
          const int64_t at = (band.n * band.h + i) * band.w + j;
          Floats total = source ? d_depth.Load(at, inside) : All(0);
          for (int r = 0; r < 3; ++r) {
            total += d_line[r] * m[4 * r + 3];
            d_matrix[r][0] += d_line[r] * (kColumns + float(j));
            d_matrix[r][1] += d_line[r] * float(i);
            d_matrix[r][2] += d_line[r];
            d_matrix[r][3] += d_line[r] * p.inverse_depth;
          }
          d_depth.Store(at, total, inside);
        }
      for (int e = 0; e < 12; ++e)
        d_projection[(task * 2 + source) * 12 + e] = _mm512_reduce_add_ps(d_matrix[e / 4][e % 4]);
    }
  });
}

}  // namespace

KERNEL(reproject, Reproject, .Arg<In>().Arg<In>().Arg<In>().Ret<In>());
KERNEL(reproject_gradient, ReprojectGradient,
       .Arg<In>().Arg<In>().Arg<In>().Arg<In>().Ret<In>().Ret<In>());
