// Goroutines that need preempting, garbage, a child process, and calls into C, which load the probe.
package main

// #include <stdlib.h>
import "C"

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
)

func churn(seed int) int {
	items := map[string]int{}
	for key := 0; key < 2000; key++ {
		items[strconv.Itoa(seed*key)] = key
		C.free(C.malloc(C.size_t(key + 1)))
	}
	return len(items)
}

func main() {
	scale, _ := strconv.Atoi(os.Args[1])
	// Only SIGURG can take this one off its thread for a collection.
	go func() {
		for {
		}
	}()
	var lock sync.Mutex
	var jobs sync.WaitGroup
	total := 0
	for seed := 0; seed < 40*scale; seed++ {
		jobs.Add(1)
		go func(seed int) {
			defer jobs.Done()
			count := churn(seed)
			lock.Lock()
			defer lock.Unlock()
			total += count
		}(seed)
	}
	runtime.GC()
	jobs.Wait()
	fmt.Println(total, exec.Command("false").Run())
}
