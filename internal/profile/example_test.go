package profile_test

import (
	"fmt"
	"log"

	"github.com/cgrun/cgrun/internal/profile"
)

func Example() {
	// The zero Store has the built-in profiles; DefaultStore adds the host's.
	files, err := profile.Store{}.Load("fixture")
	if err != nil {
		log.Fatal(err)
	}
	for _, file := range files {
		for _, s := range file.Settings {
			fmt.Println(s.Key, s.Values)
		}
	}
	// Output:
	// timeout [240s]
	// grace [15s]
	// kill-wait [5s]
	// scratch [true]
}
