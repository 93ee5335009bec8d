package main

import "fmt"

var sink uint64

func mix() {
	for round := uint64(0); round < 100000; round++ {
		sink = sink*31 + round
	}
}

//go:noinline
func burnLeaf() { mix() }

//go:noinline
func burnMiddle() {
	burnLeaf()
	sink++
}

func main() {
	fmt.Println("ready")
	for {
		burnMiddle()
	}
}
