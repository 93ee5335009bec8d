// Under a name of its own, since support/ has an agent.h too.
#include "agent/precompiled/agent.h"
