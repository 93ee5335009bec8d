static _Thread_local int counts[1000];

int count_in_thread(void) { return ++counts[999]; }
