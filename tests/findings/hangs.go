// An idle pool of goroutines, each on a thread of its own.
package main

import (
	"fmt"
	"runtime"
)

func main() {
	jobs := make(chan int)
	for worker := 0; worker < 3; worker++ {
		go func() {
			runtime.LockOSThread()
			for range jobs {
			}
		}()
		jobs <- worker
	}
	fmt.Println("ready")
	fmt.Scanln()
}
