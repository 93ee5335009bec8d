/* Work whose profiles are known, for the C and the C++ programs alike. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* Allocates 70,001 bytes, and keeps them. */
void keep_block(void);

/* Holds a lock until another thread, in wait_for_lock, has waited 50 ms for it. */
void hold_lock(void);

/* A thread that runs in spin_on. Stopping it returns the nanoseconds of CPU time that it used. */
void start_spinner(void);
long stop_spinner(void);

void save(const char* path, const char* bytes, unsigned long size);

#ifdef __cplusplus
}
#endif
