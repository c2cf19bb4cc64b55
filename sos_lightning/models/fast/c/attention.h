// Causal attention, softmax(q k^T / sqrt(size)) v, over sequences that lie end to end.
//
// A token's row of `qkv` holds its query heads, then its key heads, then its value heads. Reading
// and decoding are the same function, so they give the same bits.

enum { BLOCK = PANEL };  // tokens whose queries go through the products together

// `length` tokens from row `start`, which follow the `seen` tokens in the cache's `slot`.
typedef struct { count start, length, slot, seen; } Span;

// Values are a right factor with a row a token, so a word may hold two tokens.
INLINE void lay_value(const float *value, count size, count position, word *values) {
    word *to = values + position / PACK * size;
    for (count i = 0; i < size; i += LANES) {
        if (position % PACK)
            WORDS_AT(to + i) = (WORDS_AT(to + i) & 0xffff) | pair(all(0), AT(value + i));
        else
            WORDS_AT(to + i) = pair(AT(value + i), all(0));
    }
}

// A job is one key head of one span. This is its place in the cache.
INLINE count place(const Span *spans, count job, count kv_heads) {
    return spans[job / kv_heads].slot * kv_heads + job % kv_heads;
}

// `cache` is [slots, kv_heads, keys and values, capacity * size / PACK]. Without one, nothing is
// kept. `normalizers` [tokens, heads] get the log of each softmax's denominator.
void attend(const float *qkv, const Span *spans, count span_count, count heads, count kv_heads,
            count size, count capacity, word *cache, float *out, float *normalizers) {
    const count group = heads / kv_heads, row = (heads + 2 * kv_heads) * size, depth = size / PACK;
    const count jobs = span_count * kv_heads, room = 2 * capacity * depth;
    const float scale = 1 / sqrtf(size);
#pragma omp parallel
    {
        word *own = scratch(room), *queries = scratch(BLOCK * group * depth);
        word *weights = scratch(BLOCK * group * capacity / PACK);
        float *scores = scratch(BLOCK * group * capacity), *mixed = scratch(BLOCK * group * size);
        float sums[BLOCK * group], most[BLOCK * group];
#pragma omp for schedule(dynamic, cache ? 8 : 1) nowait
        for (count job = 0; job < jobs; job++) {
            const Span span = spans[job / kv_heads];
            const count head = job % kv_heads;
            word *keys = cache ? cache + place(spans, job, kv_heads) * room : own;
            word *values = keys + capacity * depth;
            count next = cache ? least(job + 1, jobs - 1) : job;
            count ahead = (place(spans, next, kv_heads) - place(spans, job, kv_heads)) * room;
            for (count t = 0; t < span.length; t++) {
                const float *key = qkv + (span.start + t) * row + (heads + head) * size;
                lay_column(key, size, span.seen + t, keys);
                lay_value(key + kv_heads * size, size, span.seen + t, values);
            }
            for (count first = 0; first < span.length; first += BLOCK) {
                count tokens = least(BLOCK, span.length - first), m = tokens * group;
                count visible = span.seen + first + tokens, n = round_up(visible, PANEL);
                for (count t = 0; t < tokens; t++)
                    narrow(qkv + (span.start + first + t) * row + head * group * size, group * size,
                           queries + t * group * depth);
                multiply(m, n, depth, by_rows(queries, depth),
                         (Right){keys, depth * PANEL, PANEL, ahead}, ZERO, (Sums){scores, n});
                for (count t = 0, i = 0; t < tokens; t++)
                    for (count g = 0; g < group; g++, i++) {
                        count sees = span.seen + first + t + 1;
                        sums[i] = exponentiate(scores + i * n, sees, scale, most + i);
                        for (count j = round_up(sees, LANES); j < n; j += LANES)
                            AT(scores + i * n + j) = all(0);
                    }
                multiply(m, size, round_up(visible, PACK) / PACK,
                         by_rows(as_words(scores, m * n, weights), n / PACK),
                         (Right){values, PANEL, size, ahead}, ZERO, (Sums){mixed, size});
                for (count t = 0, i = 0; t < tokens; t++)
                    for (count g = 0; g < group; g++, i++) {
                        count at = (span.start + first + t) * heads + head * group + g;
                        for (count j = 0; j < size; j += LANES)
                            AT(out + at * size + j) = AT(mixed + i * size + j) * (1 / sums[i]);
                        if (normalizers) normalizers[at] = most[i] + logf(sums[i]);
                    }
            }
        }
        free(own), free(queries), free(weights), free(scores), free(mixed);
    }
}

// With p the softmax and s the scores:  ds = p (dout v^T - dout . out) / sqrt(size),
// dq = ds k,  dk = ds^T q,  dv = p^T dout.  p is computed again, a block of queries at a time.
void attend_backward(const float *qkv, const Span *spans, count span_count, count heads,
                     count kv_heads, count size, count capacity, const float *out,
                     const float *normalizers, const float *d_out, float *d_qkv) {
    const count group = heads / kv_heads, row = (heads + 2 * kv_heads) * size, depth = size / PACK;
    const count most = BLOCK * group, wide = capacity > size ? capacity : size;
    const float scale = 1 / sqrtf(size);
#pragma omp parallel
    {
        word *keys = scratch(capacity * depth), *values = scratch(capacity * depth);
        word *key_rows = scratch(capacity * depth);
        word *left = scratch(most * wide / PACK), *right = scratch(most * depth);
        float *q = scratch(most * size), *d_o = scratch(most * size), *d_q = scratch(most * size);
        float *p = scratch(most * capacity), *d_s = scratch(most * capacity);
        float *d_k = scratch(capacity * size), *d_v = scratch(capacity * size);
#pragma omp for schedule(dynamic) nowait
        for (count job = 0; job < span_count * kv_heads; job++) {
            const Span span = spans[job / kv_heads];
            const count head = job % kv_heads, key_at = span.start * row + (heads + head) * size;
            const count value_at = key_at + kv_heads * size;
            for (count t = 0; t < span.length; t++) {
                lay_column(qkv + key_at + t * row, size, t, keys);
                lay_column(qkv + value_at + t * row, size, t, values);
            }
            lay_rows(qkv + key_at, span.length, size, row, key_rows, capacity / PACK * PANEL);
            memset(d_k, 0, 4 * round_up(span.length, PANEL) * size);
            memset(d_v, 0, 4 * round_up(span.length, PANEL) * size);

            for (count first = 0; first < span.length; first += BLOCK) {
                count tokens = least(BLOCK, span.length - first), m = tokens * group;
                count n = round_up(first + tokens, PANEL), token = span.start + first;
                for (count t = 0; t < tokens; t++)
                    for (count j = 0, at = head * group * size; j < group * size; j += LANES) {
                        AT(q + t * group * size + j) = AT(qkv + (token + t) * row + at + j);
                        AT(d_o + t * group * size + j) =
                            AT(d_out + (token + t) * heads * size + at + j);
                    }
                multiply(m, n, depth, by_rows(as_words(q, m * size, left), depth),
                         in_panels(keys, depth), ZERO, (Sums){p, n});
                multiply(m, n, depth, by_rows(as_words(d_o, m * size, left), depth),
                         in_panels(values, depth), ZERO, (Sums){d_s, n});
                for (count t = 0, i = 0; t < tokens; t++)
                    for (count g = 0; g < group; g++, i++) {
                        count at = (token + t) * heads + head * group + g;
                        float along = dot(d_o + i * size, out + at * size, size);
                        for (count j = 0; j < n; j += LANES) {
                            floats chance =
                                exponential(AT(p + i * n + j) * scale - normalizers[at]);
                            chance = choose(first_lanes(first + t + 1 - j), chance, all(0));
                            AT(p + i * n + j) = chance;
                            AT(d_s + i * n + j) = chance * (AT(d_s + i * n + j) - along) * scale;
                        }
                    }
                multiply(m, size, round_up(first + tokens, PACK) / PACK,
                         by_rows(as_words(d_s, m * n, left), n / PACK),
                         in_panels(key_rows, capacity / PACK), ZERO, (Sums){d_q, size});
                for (count t = 0; t < tokens; t++)
                    memcpy(d_qkv + (token + t) * row + head * group * size, d_q + t * group * size,
                           4 * group * size);

                Right a = in_panels(left, most / PACK), b = in_panels(right, most / PACK);
                lay_rows(d_s, m, n, n, left, a.panel), lay_rows(q, m, size, size, right, b.panel);
                add_outer(n, size, m, a, b, (Sums){d_k, size});
                lay_rows(p, m, n, n, left, a.panel), lay_rows(d_o, m, size, size, right, b.panel);
                add_outer(n, size, m, a, b, (Sums){d_v, size});
            }
            for (count t = 0; t < span.length; t++)
                for (count j = 0; j < size; j += LANES) {
                    AT(d_qkv + key_at + t * row + j) = AT(d_k + t * size + j);
                    AT(d_qkv + value_at + t * row + j) = AT(d_v + t * size + j);
                }
        }
        free(keys), free(values), free(key_rows), free(left), free(right), free(q), free(d_o);
        free(d_q), free(p), free(d_s), free(d_k), free(d_v);
    }
}
