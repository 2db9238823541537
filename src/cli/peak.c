#include "cli/peak.h"

#include "base/count.h"

/* Dense TFLOP/s from NVIDIA's data sheets; fp32's are without tensor cores. The first match wins.
 */
static const struct {
    const char *name;
    double half, single;
} cards[] = {
    {"A100", 312, 19.5},   {"H100 PCIe", 756, 51}, {"H100 NVL", 835, 60},
    {"H200 NVL", 835, 60}, {"H100", 989, 67},      {"H200", 989, 67},
    {"GB200", 2500, 80},   {"B200", 2250, 75},     {"L40S", 362, 91.6},
};

double pt_peak_flops(const pt_devices *devices, const pt_config *config, int rank)
{
    if (config->logger.peak_tflops > 0)
        return 1e12 * config->logger.peak_tflops;
    if (!devices->on_gpu)
        return devices->cpu.threads * pt_cpu_peak_flops(devices->cpu.isa);
    const char *name = devices->gpus[devices->seats[rank].gpu].name;
    for (int i = 0; i < PT_LENGTH(cards); i++)
        if (strstr(name, cards[i].name))
            return 1e12 * (config->precision.weights == PT_F32 ? cards[i].single : cards[i].half);
    return 0;
}
