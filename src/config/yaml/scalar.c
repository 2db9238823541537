/* Reads flags, numbers and names from text. */
#include "config/yaml/scalar.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/count.h"

bool pt_scalar_flag(const char *text, bool *flag)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (int i = 0; i < PT_LENGTH(words); i++)
        if (strcasecmp(text, words[i]) == 0) {
            *flag = i % 2;
            return true;
        }
    return false;
}

bool pt_scalar_number(const char *text, double *number)
{
    char plain[64] = {0};
    if (strlen(text) >= sizeof plain)
        return false;
    int length = 0;
    for (const char *at = text + strspn(text, " \t"); *at; at++) {
        bool groups_digits = *at == '_' && length && isdigit((unsigned char)plain[length - 1]);
        if (!groups_digits && strcasecmp(at, ".inf") != 0)
            plain[length++] = *at;
    }
    while (length && isspace((unsigned char)plain[length - 1]))
        plain[--length] = '\0';
    const char *digits = plain + (*plain == '-' || *plain == '+');
    if (digits[0] == '0' && digits[1] && !digits[strspn(digits, "0123456789")])
        return false;
    char *end;
    *number = strtod(plain, &end) + 0.0; /* Adding zero turns -0 into 0. */
    return end != plain && !*end && !isnan(*number);
}

bool pt_scalar_may_be_thousands(const char *text)
{
    size_t n_digits = strspn(text, "0123456789");
    return n_digits >= 1 && n_digits <= 3 && *text != '0' &&
           fnmatch(".[0-9][0-9][0-9]", text + n_digits, 0) == 0;
}

const char *pt_scalar_number_advice(const char *text, bool is_whole)
{
    static const char *const advice[][2] = {
        {"*[0-9],[0-9]*", " with no comma, which may mark decimals (0.001) or thousands (1_000)"},
        {"0[0-9]*", " with no leading zero, which some read as octal"},
        {"*[0-9][ '][0-9]*", " with nothing but _ between its digits"},
        {"*.[0-9][0-9][0-9].*", " with _ and not a point between its thousands"},
        {"*[! -~]*", " in ASCII, with a plain minus and plain quotes"},
    };
    if (is_whole && pt_scalar_may_be_thousands(text))
        return " with no point, which may mark decimals (1) or thousands (1_000)";
    for (int i = 0; i < PT_LENGTH(advice); i++)
        if (fnmatch(advice[i][0], text, 0) == 0)
            return advice[i][1];
    return "";
}

const char *pt_scalar_megatron_name(const char *name)
{
    return strncmp(name, "megatron.", strlen("megatron.")) == 0 ? strrchr(name, '.') + 1 : NULL;
}

static const char *short_name(const char *name)
{
    static const char *const modules[] = {"torch.", "_C._nn.", "nn.",         "functional.",
                                          "F.",     "signal.", "AttnBackend."};
    static const char *const dtypes[][2] = {
        {"bfloat16", "bf16"}, {"float32", "fp32"}, {"float", "fp32"}, {"float16", "fp16"},
        {"half", "fp16"},     {"uint8", "fp8"},    {"float8", "fp8"}, {"float8_e4m3fn", "fp8"}};
    if (pt_scalar_megatron_name(name))
        return pt_scalar_megatron_name(name);
    for (int i = 0; i < PT_LENGTH(modules); i++)
        if (strncasecmp(name, modules[i], strlen(modules[i])) == 0)
            name += strlen(modules[i]);
    for (int i = 0; i < PT_LENGTH(dtypes); i++)
        if (strcasecmp(name, dtypes[i][0]) == 0)
            return dtypes[i][1];
    return name;
}

static int fold(char letter)
{
    return letter == '-' ? '_' : tolower((unsigned char)letter);
}

bool pt_scalar_same_name(const char *a, const char *b)
{
    for (a = short_name(a), b = short_name(b); *a && fold(*a) == fold(*b); a++)
        b++;
    return !*a && !*b;
}

bool pt_scalar_same(const char *a, const char *b)
{
    double x, y;
    bool p, q;
    if (pt_scalar_number(a, &x) && pt_scalar_number(b, &y))
        return x == y;
    if (pt_scalar_flag(a, &p) && pt_scalar_flag(b, &q))
        return p == q;
    return pt_scalar_same_name(a, b);
}
