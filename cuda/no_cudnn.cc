/* Takes the place of cudnn_attention.cc in a build without cuDNN. */
#include "attention.h"
#include "attention_library.h"

namespace pt
{

std::unique_ptr<attention_library> cudnn_library(const cudaDeviceProp &, bool)
{
    return nullptr;
}

std::string cudnn_version()
{
    return "";
}

} // namespace pt
