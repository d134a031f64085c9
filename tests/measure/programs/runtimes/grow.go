// The stack of main.deep grows, while goroutines run long enough to be interrupted.
package main

//go:noinline
func deep(n int) int {
	var frame [200]int
	frame[n%200] = n
	if n == 0 {
		return 0
	}
	return deep(n-1) + frame[n%7]
}

func main() {
	sums := make(chan int)
	for i := 0; i < 2; i++ {
		go func() {
			sum := 0
			for n := 0; n < 3000000; n++ {
				sum += n ^ sum
			}
			sums <- sum
		}()
	}
	println(deep(500) + <-sums + <-sums)
}
