// Spins three calls deep, in a program that has no .eh_frame.
package main

import (
	"bufio"
	"fmt"
	"os"
)

var sum int

//go:noinline
func leaf() {
	for round := 0; round < 1_000_000; round++ {
		sum += round
	}
}

//go:noinline
func middle() {
	for {
		leaf()
	}
}

func main() {
	go middle()
	fmt.Println("ready")
	bufio.NewScanner(os.Stdin).Scan()
}
