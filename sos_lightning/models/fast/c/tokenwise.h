// What a block does to each token between its products, in one pass over memory.
//
// A gain's gradient comes back in SHARES parts for the caller to add up, whatever the threads.

enum { SHARES = 16 };
const count GAIN_SHARES = SHARES;

INLINE float dot(const float *a, const float *b, count n) {
    floats sum = all(0);
    for (count i = 0; i < n; i += LANES) sum += AT(a + i) * AT(b + i);
    return total(sum);
}

// y = gain x s, where s = 1 / sqrt(mean(x^2) + epsilon).
INLINE void normalize_one(const float *x, const float *gain, count n, float epsilon, float *y) {
    float s = 1 / sqrtf(dot(x, x, n) / n + epsilon);
    for (count i = 0; i < n; i += LANES) AT(y + i) = AT(gain + i) * (AT(x + i) * s);
}

// With g = gain dy:  dx = s (g - x s^2 mean(g x)),  dgain += dy x s.
INLINE void normalize_one_backward(const float *x, const float *gain, count n, float epsilon,
                                   const float *d_y, float *d_x, float *d_gain) {
    float s = 1 / sqrtf(dot(x, x, n) / n + epsilon);
    floats sum = all(0);
    for (count i = 0; i < n; i += LANES) sum += AT(gain + i) * AT(d_y + i) * AT(x + i);
    float along = total(sum) / n * s * s;
    for (count i = 0; i < n; i += LANES) {
        AT(d_gain + i) += AT(d_y + i) * AT(x + i) * s;
        AT(d_x + i) = s * (AT(gain + i) * AT(d_y + i) - AT(x + i) * along);
    }
}

void normalize(const float *x, const float *gain, count tokens, count n, double epsilon, float *y) {
#pragma omp parallel for
    for (count t = 0; t < tokens; t++) normalize_one(x + t * n, gain, n, epsilon, y + t * n);
}

void normalize_backward(const float *x, const float *gain, count tokens, count n, double epsilon,
                        const float *d_y, float *d_x, float *d_gains) {
#pragma omp parallel for
    for (count share = 0; share < SHARES; share++)
        for (count t = tokens * share / SHARES; t < tokens * (share + 1) / SHARES; t++)
            normalize_one_backward(x + t * n, gain, n, epsilon, d_y + t * n, d_x + t * n,
                                   d_gains + share * n);
}

// Turn channels i and i + size / 2 by an angle, or back. `turn` is the cosines, then the sines.
INLINE void turn_one(const float *x, const float *turn, count size, float direction, float *y) {
    for (count i = 0, half = size / 2; i < half; i += LANES) {
        floats a = AT(x + i), b = AT(x + half + i);
        floats cosine = AT(turn + i), sine = direction * AT(turn + half + i);
        AT(y + i) = a * cosine - b * sine;
        AT(y + half + i) = b * cosine + a * sine;
    }
}

// Rotary embedding of the query and key heads. With `gains` [2, size], each is normalized first.
void rotate(const float *x, const float *gains, const float *turns, const count *positions,
            count tokens, count heads, count kv_heads, count size, double epsilon, float *y) {
#pragma omp parallel for
    for (count t = 0; t < tokens; t++) {
        count at = t * (heads + 2 * kv_heads) * size;
        for (count head = 0; head < heads + kv_heads; head++, at += size) {
            if (gains) normalize_one(x + at, gains + (head >= heads) * size, size, epsilon, y + at);
            turn_one((gains ? y : x) + at, turns + positions[t] * size, size, 1, y + at);
        }
        memcpy(y + at, x + at, 4 * kv_heads * size);
    }
}

void rotate_backward(const float *x, const float *gains, const float *turns, const count *positions,
                     count tokens, count heads, count kv_heads, count size, double epsilon,
                     const float *d_y, float *d_x, float *d_gains) {
#pragma omp parallel for
    for (count share = 0; share < SHARES; share++)
        for (count t = tokens * share / SHARES; t < tokens * (share + 1) / SHARES; t++) {
            count at = t * (heads + 2 * kv_heads) * size;
            for (count head = 0; head < heads + kv_heads; head++, at += size) {
                count gain = (head >= heads) * size;
                turn_one(d_y + at, turns + positions[t] * size, size, -1, d_x + at);
                if (gains)
                    normalize_one_backward(x + at, gains + gain, size, epsilon, d_x + at, d_x + at,
                                           d_gains + share * 2 * size + gain);
            }
            memcpy(d_x + at, d_y + at, 4 * kv_heads * size);
        }
}

INLINE floats sigmoid(floats x) { return 1 / (1 + exponential(-larger(all(-80), x))); }

// y = a sigmoid(a) b, where a row of x is a [n] and then b [n].
void gate(const float *x, count tokens, count n, float *y) {
#pragma omp parallel for
    for (count t = 0; t < tokens; t++)
        for (count i = 0; i < n; i += LANES) {
            floats a = AT(x + 2 * t * n + i), b = AT(x + 2 * t * n + n + i);
            AT(y + t * n + i) = a * sigmoid(a) * b;
        }
}

void gate_backward(const float *x, count tokens, count n, const float *d_y, float *d_x) {
#pragma omp parallel for
    for (count t = 0; t < tokens; t++)
        for (count i = 0; i < n; i += LANES) {
            floats a = AT(x + 2 * t * n + i), b = AT(x + 2 * t * n + n + i);
            floats open = sigmoid(a), d = AT(d_y + t * n + i);
            AT(d_x + 2 * t * n + i) = d * b * open * (1 + a * (1 - open));
            AT(d_x + 2 * t * n + n + i) = d * a * open;
        }
}

// y = x sigmoid(u), where u = sqrt(8 / pi) (x + 0.044715 x^3). Given `d_y`, it gives dx instead.
void gelu(const float *x, count n, const float *d_y, float *out) {
    const float linear = 1.59576912f, cubic = linear * 0.044715f;
#pragma omp parallel for
    for (count i = 0; i < n; i += LANES) {
        floats a = AT(x + i), open = sigmoid(a * (linear + cubic * a * a));
        AT(out + i) = d_y ? AT(d_y + i) * open * (1 + a * (1 - open) * (linear + 3 * cubic * a * a))
                          : a * open;
    }
}
