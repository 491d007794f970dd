#pragma once

// All the standard layers. A negative axis counts from the end.

#include "frontends/nn/activations.h"
#include "frontends/nn/attention.h"
#include "frontends/nn/basic.h"
#include "frontends/nn/image.h"
#include "frontends/nn/init.h"
#include "frontends/nn/module.h"
#include "frontends/nn/norms.h"
#include "frontends/nn/recurrent.h"
#include "frontends/nn/safetensors.h"
#include "frontends/nn/transformer.h"
