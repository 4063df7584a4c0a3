// The CPU's dense kernels. Included once for each instruction set, inside a namespace that has the formulas and
// `Lanes<T>`. The conversions and the checksum are plain loops, which the compiler vectorises for that set.

// The hardware's prefetcher stops at each 4 KiB boundary. This prefetches `kCount` elements 4 KiB beyond `at`, but
// never past the array, where another core may be writing. Ranges that are read side by side divide that distance among
// them, or they would evict each other from the L1 cache.
template <std::size_t kCount, std::size_t kStretches = 1, class T>
LOCKSTEP_FORMULA void prefetch_ahead(const T* array, std::size_t at, std::size_t count) {
  constexpr std::size_t kAhead = 4096 / kStretches / sizeof(T);
  if (at + kAhead + kCount > count) return;
  for (std::size_t i = 0; i < kCount; i += 64 / sizeof(T)) __builtin_prefetch(array + at + kAhead + i);
}

template <class L, std::size_t kVectors, class T>
LOCKSTEP_FORMULA void sum_at(std::span<void* const> targets, std::span<const void* const> sources, std::size_t at) {
  typename L::Values sums[kVectors];
  const T* source = static_cast<const T*>(sources.front()) + at;
  for (std::size_t i = 0; i < kVectors; ++i) sums[i] = L::load(source + i * L::kCount);
  for (const void* next : sources.subspan(1)) {
    source = static_cast<const T*>(next) + at;
    for (std::size_t i = 0; i < kVectors; ++i) sums[i] = sums[i] + L::load(source + i * L::kCount);
  }
  for (void* target : targets) {
    for (std::size_t i = 0; i < kVectors; ++i) L::store(static_cast<T*>(target) + at + i * L::kCount, sums[i]);
  }
}

template <class T>
void sum_as(std::span<void* const> targets, std::span<const void* const> sources, std::size_t count) {
  constexpr std::size_t kVectors = 4;
  constexpr std::size_t kBlock = kVectors * Lanes<T>::kCount;
  // One core saturates its memory bandwidth only by reading several ranges side by side.
  constexpr std::size_t kStretches = 4;
  const auto sum_block = [&](std::size_t at) {
    for (const void* source : sources) prefetch_ahead<kBlock, kStretches>(static_cast<const T*>(source), at, count);
    sum_at<Lanes<T>, kVectors, T>(targets, sources, at);
  };
  const std::size_t stretch = count * sizeof(T) < (32 << 10) ? 0 : count / kStretches / kBlock * kBlock;
  for (std::size_t offset = 0; offset < stretch; offset += kBlock) {
    for (std::size_t at = offset; at < kStretches * stretch; at += stretch) sum_block(at);
  }
  std::size_t at = kStretches * stretch;
  for (; at + kBlock <= count; at += kBlock) sum_block(at);
  for (; at < count; ++at) sum_at<OneLane<T>, 1, T>(targets, sources, at);
}

inline void sum_arrays(std::span<void* const> targets, std::span<const void* const> sources, std::size_t count,
                       DType type) {
  with_sum_type(type, [&](auto zero) { sum_as<decltype(zero)>(targets, sources, count); });
}

// Whether a row is new cannot be predicted, so it is a choice between two values, and not a branch.
template <class L, class T>
LOCKSTEP_FORMULA void add_or_set(T* into, const T* from, bool is_new) {
  const typename L::Values values = L::load(from);
  L::store(into, L::pick(is_new, values, L::load(into) + values));
}

template <class T>
void sum_rows_as(T* sums, const T* from, std::span<const std::uint32_t> places, std::size_t next_new,
                 std::size_t width) {
  const std::size_t ahead = rows_ahead(width * sizeof(T));
  for (std::size_t row = 0; row < places.size(); ++row, from += width) {
    if (row + ahead < places.size()) {
      prefetch_row(sums + places[row + ahead] * width, width);
      prefetch_row(from + ahead * width, width);
    }
    T* const into = sums + places[row] * width;
    const bool is_new = places[row] == next_new;
    next_new += static_cast<std::size_t>(is_new);
    std::size_t at = 0;
    for (; at + Lanes<T>::kCount <= width; at += Lanes<T>::kCount) add_or_set<Lanes<T>>(into + at, from + at, is_new);
    for (; at < width; ++at) add_or_set<OneLane<T>>(into + at, from + at, is_new);
  }
}

inline void sum_rows(void* sums, const void* from, std::span<const std::uint32_t> places, std::size_t first_new,
                     TableShape table) {
  with_sum_type(table.type, [&]<class T>(T) {
    sum_rows_as(static_cast<T*>(sums), static_cast<const T*>(from), places, first_new, table.width);
  });
}

template <std::size_t kHalf>
LOCKSTEP_FORMULA float fold_lanes(float* lanes) {
  for (std::size_t lane = 0; lane < kHalf; ++lane) lanes[lane] += lanes[lane + kHalf];
  if constexpr (kHalf == 1) {
    return lanes[0];
  } else {
    return fold_lanes<kHalf / 2>(lanes);
  }
}

// Sums the squares of the first kSquarePart values, or fewer if only `left` remain.
LOCKSTEP_FORMULA float squares_of_part(const float* values, std::size_t left) {
  const std::size_t count = std::min(scalar::kSquarePart, left);
  using L = Lanes<float>;
  constexpr std::size_t kVectors = scalar::kSquareLanes / L::kCount;
  L::Values sums[kVectors];
  for (auto& sum : sums) sum = L::all(0);
  std::size_t at = 0;
  for (; at + scalar::kSquareLanes <= count; at += scalar::kSquareLanes) {
    prefetch_ahead<scalar::kSquareLanes>(values, at, left);
    for (std::size_t i = 0; i < kVectors; ++i) {
      sums[i] = sums[i] + flushed_square<L>(L::load(values + at + i * L::kCount));
    }
  }
  float lanes[scalar::kSquareLanes];
  for (std::size_t i = 0; i < kVectors; ++i) L::store(lanes + i * L::kCount, sums[i]);
  for (std::size_t lane = 0; lane < count % scalar::kSquareLanes; ++lane) {
    lanes[lane] += flushed_square<OneLane<float>>(values[at + lane]);
  }
  return fold_lanes<scalar::kSquareLanes / 2>(lanes);
}

LOCKSTEP_FORMULA float peak_of_block(const float* values) {
  std::int32_t peak = 0;
  for (std::size_t i = 0; i < kNarrowBlock; ++i) peak = std::max(peak, scalar::magnitude_of(values[i]));
  return scalar::from_magnitude(peak);
}

template <class Narrow>
LOCKSTEP_FORMULA void add_narrow_block(const NarrowBlocks& into, std::size_t block, const float* values, float factor,
                                       std::uint64_t seed) {
  constexpr std::size_t kWords = kNarrowBlock * sizeof(Narrow) / sizeof(std::uint64_t);
  if (!(peak_of_block(values) * factor <= into.ranges[block])) {
    into.overflows[block] = 1;
    return;
  }
  const float scale = scalar::narrow_scale(into.ranges[block], into.format);
  const auto key = static_cast<std::uint32_t>(scramble(seed + block));
  Narrow rounded[kNarrowBlock];
  for (std::uint32_t i = 0; i < kNarrowBlock; ++i) {
    rounded[i] = static_cast<Narrow>(scalar::round_stochastically(values[i] * factor * scale, key + i));
  }
  std::uint64_t words[kWords];
  std::memcpy(words, rounded, sizeof words);
  std::uint64_t* const sums = into.words + block * kWords;
  for (std::size_t i = 0; i < kWords; ++i) sums[i] += scalar::as_addend<Narrow>(words[i]);
}

template <class Narrow>
void add_narrow_as(const NarrowBlocks& into, const float* from, std::size_t count, float factor, std::uint64_t seed) {
  const std::size_t whole = count / kNarrowBlock;
  for (std::size_t block = 0; block < whole; ++block) {
    prefetch_ahead<kNarrowBlock>(from, block * kNarrowBlock, count);
    add_narrow_block<Narrow>(into, block, from + block * kNarrowBlock, factor, seed);
  }
  if (count % kNarrowBlock == 0) return;
  float padded[kNarrowBlock] = {};
  std::copy_n(from + whole * kNarrowBlock, count % kNarrowBlock, padded);
  add_narrow_block<Narrow>(into, whole, padded, factor, seed);
}

template <class Narrow>
void from_narrow_as(float* to, float* next_ranges, const NarrowBlocks& from, std::size_t blocks) {
  constexpr std::size_t kWords = kNarrowBlock * sizeof(Narrow) / sizeof(std::uint64_t);
  for (std::size_t block = 0; block < blocks; ++block, to += kNarrowBlock) {
    const bool overflowed = from.overflows[block] != 0;
    if (!overflowed) {
      std::uint64_t words[kWords];
      for (std::size_t i = 0; i < kWords; ++i) words[i] = scalar::side_by_side<Narrow>(from.words[block * kWords + i]);
      Narrow sums[kNarrowBlock];
      std::memcpy(sums, words, sizeof words);
      const float unit = scalar::narrow_unit(from.ranges[block], from.format);
      for (std::size_t i = 0; i < kNarrowBlock; ++i) to[i] = static_cast<float>(sums[i]) * unit;
    }
    next_ranges[block] = scalar::next_narrow_range(from.ranges[block], peak_of_block(to), overflowed, from.format);
  }
}

class Dense final : public DenseKernels {
 public:
  void add(void* into, const void* from, std::size_t count, DType type) override { cpu_add(into, from, count, type); }

  void to_bfloat16(Bfloat16* to, const float* from, std::size_t count) override {
    for (std::size_t i = 0; i < count; ++i) to[i] = scalar::to_bfloat16(from[i]);
  }

  void from_bfloat16(float* to, const Bfloat16* from, std::size_t count) override {
    for (std::size_t i = 0; i < count; ++i) to[i] = scalar::from_bfloat16(from[i]);
  }

  void add_bfloat16(float* into, const Bfloat16* from, std::size_t count) override {
    for (std::size_t i = 0; i < count; ++i) into[i] += scalar::from_bfloat16(from[i]);
  }

  void add_fixed_point(std::int64_t* into, const float* from, std::size_t count, FixedPoint format,
                       std::uint32_t* faults) override {
    using L = Lanes<double>;
    const FixedPointScalars scalars{format.exponent, format.magnitude_bits};
    bool fitted = true;
    std::size_t at = 0;
    for (; at + L::kCount <= count; at += L::kCount) {
      prefetch_ahead<L::kCount>(into, at, count);
      prefetch_ahead<L::kCount>(from, at, count);
      fitted &= add_fixed_point_at<L>(into + at, from + at, scalars);
    }
    for (; at < count; ++at) fitted &= add_fixed_point_at<OneLane<double>>(into + at, from + at, scalars);
    if (fitted) return;
    for (std::size_t i = 0; i < count; ++i) *faults |= scalar::fixed_point_fault(from[i], scalars);
  }

  void from_fixed_point(float* to, const std::int64_t* from, std::size_t count, int exponent) override {
    const double unit = std::ldexp(1.0, -exponent);
    for (std::size_t i = 0; i < count; ++i) to[i] = scalar::from_fixed_point(from[i], unit);
  }

  void add_narrow(const NarrowBlocks& into, const float* from, std::size_t count, float factor,
                  std::uint64_t seed) override {
    with_narrow_type(into.format, [&](auto zero) { add_narrow_as<decltype(zero)>(into, from, count, factor, seed); });
  }

  void from_narrow(float* to, float* next_ranges, const NarrowBlocks& from, std::size_t blocks) override {
    with_narrow_type(from.format, [&](auto zero) { from_narrow_as<decltype(zero)>(to, next_ranges, from, blocks); });
  }

  void copy_blocks(void* to, const std::int64_t* to_places, const void* from, const std::int64_t* from_places,
                   std::size_t blocks, std::size_t bytes) override {
    for (std::size_t i = 0; i < blocks; ++i) {
      std::memcpy(static_cast<std::byte*>(to) + scalar::place_of(to_places, i) * bytes,
                  static_cast<const std::byte*>(from) + scalar::place_of(from_places, i) * bytes, bytes);
    }
  }

  void add_squares(SquareSum* sum, const float* values, std::size_t count) override {
    for (std::size_t at = 0; at < count; at += scalar::kSquarePart) {
      const auto term = scalar::square_term(squares_of_part(values + at, count - at));
      sum->bins[term.bin] += term.significand;
    }
  }

  void add_row_squares(SquareSum* sum, const Rows& rows, std::int64_t width) override {
    if (rows.capacity == 0) return;
    for (std::int64_t row = 0, count = *rows.count; row < count; ++row) {
      add_squares(sum, static_cast<const float*>(rows.values) + row * width, static_cast<std::size_t>(width));
    }
  }

  void add_checksum(std::uint64_t* sum, const void* data, std::size_t bytes) override {
    std::uint64_t total = scalar::checksum_of_tail(data, bytes);
    for (std::size_t i = 0; i < bytes / 8; ++i) {
      std::uint64_t word = 0;
      std::memcpy(&word, static_cast<const std::byte*>(data) + 8 * i, sizeof word);
      total += scalar::checksum_term(word, i);
    }
    *sum += total;
  }
};
