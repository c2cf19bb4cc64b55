// Vectors of floats, and of the 32-bit words that products read.
//
// A word holds PACK neighbours along the dimension that a product sums over: two bfloat16 numbers
// with -DBFLOAT16, or else one float. Sums are always floats. Nothing else differs between the two.

#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

// A product keeps ROWS x 2 vectors of sums in registers.
#if defined(__AVX512F__)
enum { LANES = 16, ROWS = 8 };
#elif defined(__AVX2__)
enum { LANES = 8, ROWS = 6 };
#else
enum { LANES = 4, ROWS = 6 };
#endif
enum { PANEL = 2 * LANES };  // divides 32, as every width must

#define INLINE static inline __attribute__((always_inline))
#define AT(pointer) (*(floats *)(pointer))
#define WORDS_AT(pointer) (*(words *)(pointer))

typedef int64_t count;
typedef int32_t word __attribute__((may_alias));
typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

INLINE count least(count a, count b) { return a < b ? a : b; }
INLINE count round_up(count n, count step) { return (n + step - 1) / step * step; }
INLINE floats all(float value) { return value - (floats){0}; }
INLINE void *scratch(count n) { return aligned_alloc(64, round_up(4 * n, 64)); }

INLINE floats choose(words mask, floats yes, floats no) {
    return (floats)((mask & (words)yes) | (~mask & (words)no));
}

#ifdef __AVX512F__
INLINE floats larger(floats a, floats b) { return _mm512_max_ps(a, b); }
INLINE float total(floats x) { return _mm512_reduce_add_ps(x); }
INLINE float largest(floats x) { return _mm512_reduce_max_ps(x); }
#elif defined(__AVX2__)
INLINE floats larger(floats a, floats b) { return _mm256_max_ps(a, b); }
// Each lane meets the one 4, then 2, then 1 away.
#define FOLD(x, operation)                             \
    x = operation(x, _mm256_permute2f128_ps(x, x, 1)); \
    x = operation(x, _mm256_permute_ps(x, 0x4e));      \
    return operation(x, _mm256_permute_ps(x, 0xb1))[0]
INLINE float total(floats x) { FOLD(x, _mm256_add_ps); }
INLINE float largest(floats x) { FOLD(x, _mm256_max_ps); }
#else
INLINE floats larger(floats a, floats b) { return choose(a > b, a, b); }
INLINE float total(floats x) {
    float sum = 0;
    for (int lane = 0; lane < LANES / 2; lane++) sum += x[lane] + x[lane + LANES / 2];
    return sum;
}
INLINE float largest(floats x) {
    float most = x[0];
    for (int lane = 1; lane < LANES; lane++) most = x[lane] > most ? x[lane] : most;
    return most;
}
#endif

INLINE words lane_numbers(void) {
    static const word numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return WORDS_AT(numbers);
}

// True in the first n lanes.
INLINE words first_lanes(count n) { return lane_numbers() < (int32_t)n; }

// e^x = 2^n e^r, with r = x - n log 2 small enough for Taylor's series. It is 0 below -80.
INLINE floats exponential(floats x) {
    const float shift = 0x1.8p23f;  // adding it rounds to a whole number, in the low bits
    floats shifted = x * 1.44269504f + shift, n = shifted - shift;
    floats r = x - n * 0.693359375f + n * 2.12194440e-4f;
    floats series = r * (1.f / 720) + 1.f / 120;
    series = ((((series * r + 1.f / 24) * r + 1.f / 6) * r + .5f) * r + 1) * r + 1;
    return choose(x < -80, all(0), series * (floats)(((words)shifted + 127) << 23));
}

#ifdef BFLOAT16
enum { PACK = 2 };
INLINE floats multiply_add(floats sum, word a, words b) {
    return _mm512_dpbf16_ps(sum, (__m512bh)_mm512_set1_epi32(a), (__m512bh)b);
}
// A word for each lane, from that lane of `low` and of `high`.
INLINE words pair(floats low, floats high) {
    const words lanes = lane_numbers();
    __m512i both = (__m512i)_mm512_cvtne2ps_pbh(high, low);
    return (words)_mm512_permutexvar_epi16((__m512i)(lanes | (lanes + 16) << 16), both);
}
// Floats as words, neighbours together.
INLINE void narrow(const float *from, count n, word *to) {
    for (count i = 0; i < n; i += PANEL)
        WORDS_AT(to + i / 2) = (words)_mm512_cvtne2ps_pbh(AT(from + i + LANES), AT(from + i));
}
#else
enum { PACK = 1 };
INLINE floats multiply_add(floats sum, word a, words b) {
    union { int32_t bits; float value; } number = {a};
    return sum + number.value * (floats)b;
}
INLINE words pair(floats low, floats high) { return (words)low; }
INLINE void narrow(const float *from, count n, word *to) {
    for (count i = 0; i < n; i += LANES) AT(to + i) = AT(from + i);
}
#endif

// As `narrow`, but floats that are words already stay where they are.
INLINE const word *as_words(const float *from, count n, word *spare) {
    if (PACK == 1) return (const word *)from;
    narrow(from, n, spare);
    return spare;
}

const count NUMBERS_A_WORD = PACK;
