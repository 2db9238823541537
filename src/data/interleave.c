/* The sources are split into two groups of similar weight, and so on recursively. Each split
 * divides its positions between its groups as evenly as whole numbers allow, which is off by half a
 * sample at most, and a group passes on only a share of its own error. */
#include "data/interleave.h"

/* Splits sources [low, high) in two, and returns the first source of the second group. */
static int cut_of(const int64_t *sums, int low, int high)
{
    int64_t half = sums[low] + (sums[high] - sums[low]) / 2;
    int below = low + 1, above = high - 1;
    while (above - below > 1) {
        int middle = below + (above - below) / 2;
        *(sums[middle] <= half ? &below : &above) = middle;
    }
    return half - sums[below] <= sums[above] - half ? below : above;
}

/* How many of the two groups' first `count` positions the first group fills. */
static int64_t first_share(const int64_t *sums, int low, int cut, int high, int64_t count)
{
    __extension__ __int128 part = sums[cut] - sums[low], whole = sums[high] - sums[low];
    return whole ? (int64_t)((count * part + whole / 2) / whole) : 0;
}

int pt_interleave_at(const int64_t *sums, int n_sources, int64_t position, int64_t *n_before)
{
    int low = 0;
    for (int high = n_sources; high - low > 1;) {
        int cut = cut_of(sums, low, high);
        int64_t n_first = first_share(sums, low, cut, high, position);
        if (first_share(sums, low, cut, high, position + 1) > n_first)
            high = cut, position = n_first;
        else
            low = cut, position -= n_first;
    }
    *n_before = position;
    return low;
}

int64_t pt_interleave_taken(const int64_t *sums, int n_sources, int source, int64_t count)
{
    for (int low = 0, high = n_sources; high - low > 1;) {
        int cut = cut_of(sums, low, high);
        int64_t n_first = first_share(sums, low, cut, high, count);
        if (source < cut)
            high = cut, count = n_first;
        else
            low = cut, count -= n_first;
    }
    return count;
}
