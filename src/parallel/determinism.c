#include "parallel/determinism.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/count.h"

/* Tree and NVLS may sum in another order on each run, so Megatron refuses them too. */
static bool repeats(const char *name, size_t length)
{
    static const char *const names[] = {"Ring", "CollnetDirect", "CollnetChain"};
    for (int i = 0; i < PT_LENGTH(names); i++)
        if (strlen(names[i]) == length && strncasecmp(name, names[i], length) == 0)
            return true;
    return false;
}

static bool all_repeat(const char *list)
{
    size_t length = strcspn(list, ",");
    while (repeats(list, length) && list[length]) {
        list += length + 1;
        length = strcspn(list, ",");
    }
    return repeats(list, length);
}

pt_status pt_determinism_hold_nccl(const pt_config *config, pt_error *err)
{
    if (config->determinism != PT_DETERMINISM_STRICT)
        return PT_OK;
    const char *given = getenv("NCCL_ALGO");
    /* Megatron's users write ^NVLS, which would leave Tree. Ring is within what it allows. */
    if (!given || !*given || strcasecmp(given, "^NVLS") == 0)
        setenv("NCCL_ALGO", config->dist.use_sharp ? "Ring,CollnetDirect,CollnetChain" : "Ring",
               true);
    else if (!all_repeat(given))
        return pt_fail(
            err, PT_ERR_INPUT,
            "model.deterministic_mode=true needs NCCL to sum in a repeatable order, "
            "which NCCL_ALGO=%.100s does not ensure. Unset NCCL_ALGO, or list only Ring, "
            "CollnetDirect and CollnetChain",
            given);
    return PT_OK;
}
