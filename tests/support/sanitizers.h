#pragma once

namespace lockstep {

// ThreadSanitizer slows each access to memory some forty times, so tests that move much data use fewer ranks.
#ifdef __SANITIZE_THREAD__
inline constexpr bool kUnderThreadSanitizer = true;
#else
inline constexpr bool kUnderThreadSanitizer = false;
#endif

}  // namespace lockstep
