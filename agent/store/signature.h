// Amazon's Signature Version 4. libcurl can make it too, but only from 7.87, and 8.14 to 8.18 sign
// a "%2B" in a query wrongly, which the token of a listing's next page often has.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "agent/store/store_request.h"

namespace profpack {

// The request's own headers, and those that sign it at that time if it has a signer.
std::vector<std::string> headers_to_send(const StoreRequest& request,
                                         std::chrono::system_clock::time_point time);

}  // namespace profpack
