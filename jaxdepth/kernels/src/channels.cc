// One pass each for what surrounds a convolution: statistics, scaling and activation.
// Arrays are (..., channels), with a multiple of 16 channels.
#include <vector>

#include "tasks.h"

namespace {

enum Activation { kNone, kRelu, kElu };  // as in normalisation.py

// Calls body(at, channel) for every vector, giving each of `parts` tasks a range of pixels.
struct Layout {
  explicit Layout(const In& x)
      : channels(x.dimensions().back()), pixels(x.element_count() / channels) {}
  template <class Body>
  void Each(int64_t part, int64_t parts, Body body) const {
    const int64_t end = pixels * (part + 1) / parts * channels;
    for (int64_t at = pixels * part / parts * channels; at < end; at += channels)
      for (int64_t c = 0; c < channels; c += 16) body(at + c, c);
  }
  int64_t channels, pixels;
};

// sums: (parts, 2, channels), partial sums of x and of its square.
ffi::Future Moments(ffi::ThreadPool pool, In input, Out sums) {
  const int64_t parts = sums->dimensions()[0];
  return ForEachTask(pool, parts, [=, x = View(input), layout = Layout(input),
                                   out = Data(*sums)](int64_t part) {
    std::vector<float> sum(2 * layout.channels);
    float *first = sum.data(), *second = first + layout.channels;
    layout.Each(part, parts, [=](int64_t at, int64_t c) {
      const Floats v = x.Load(at);
      Store(first + c, Load(first + c) + v);
      Store(second + c, Load(second + c) + v * v);
    });
    std::copy(sum.begin(), sum.end(), out + part * sum.size());
  });
}

// y = activation(x * k[0] + k[1] + other * k[2]). Without a third row of k, `other` is ignored.
ffi::Future Activate(ffi::ThreadPool pool, In input, In other_input, In factors, Out output,
                     int32_t activation) {
  const int64_t parts = CeilDiv(input.element_count(), 1 << 16);
  const bool add = factors.dimensions()[0] == 3;
  return ForEachTask(pool, parts, [=, x = View(input), other = View(other_input), y = View(*output),
                                   k = Data(factors), layout = Layout(input)](int64_t part) {
    layout.Each(part, parts, [=](int64_t at, int64_t c) {
      Floats v = x.Load(at) * Load(k + c) + Load(k + layout.channels + c);
      if (add) v += other.Load(at) * Load(k + 2 * layout.channels + c);
      if (activation == kRelu) v = Max(All(0), v);
      if (activation == kElu) v = Where(v > 0, v, Exp(Min(All(0), v)) - 1.f);
      y.Store(at, v);
    });
  });
}

// g is dy taken back through the activation that gave y.
// sums: (parts, 2, channels), partial sums of g and of g * (x - centre).
ffi::Future ActivateGradient(ffi::ThreadPool pool, In dy_in, In y_in, In x_in, In centre_in,
                             Out g_out, Out sums, int32_t activation) {
  const int64_t parts = sums->dimensions()[0];
  return ForEachTask(pool, parts, [=, dy = View(dy_in), y = View(y_in), x = View(x_in),
                                   centre = Data(centre_in), g = View(*g_out), out = Data(*sums),
                                   layout = Layout(dy_in)](int64_t part) {
    std::vector<float> sum(2 * layout.channels);
    float *first = sum.data(), *second = first + layout.channels;
    layout.Each(part, parts, [=](int64_t at, int64_t c) {
      Floats v = dy.Load(at);
      if (activation == kRelu) v = Where(y.Load(at) > 0, v, All(0));
      if (activation == kElu) v *= Min(All(0), y.Load(at)) + 1.f;
      Store(first + c, Load(first + c) + v);
      Store(second + c, Load(second + c) + v * (x.Load(at) - Load(centre + c)));
      g.Store(at, v);
    });
    std::copy(sum.begin(), sum.end(), out + part * sum.size());
  });
}

}  // namespace

KERNEL(moments, Moments, .Arg<In>().Ret<In>());
KERNEL(activate, Activate, .Arg<In>().Arg<In>().Arg<In>().Ret<In>().Attr<int32_t>("activation"));
KERNEL(activate_gradient, ActivateGradient,
       .Arg<In>().Arg<In>().Arg<In>().Arg<In>().Ret<In>().Ret<In>().Attr<int32_t>("activation"));
