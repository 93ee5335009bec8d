// The collectors' precompiled headers, and protobuf's.
#include <google/protobuf/extension_set.h>
#include <google/protobuf/generated_message_reflection.h>
#include <google/protobuf/map_entry.h>
#include <google/protobuf/map_field_inl.h>
#include <google/protobuf/message.h>

#include "collectors/precompiled/collectors.h"
