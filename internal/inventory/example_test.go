package inventory_test

import (
	"fmt"
	"log"
	"os"

	"github.com/cgrun/cgrun/internal/inventory"
	"github.com/cgrun/cgrun/pkg/report"
)

func ExampleInventory_Find() {
	dir, err := os.MkdirTemp("", "history")
	if err != nil {
		log.Fatal(err)
	}
	history := &report.History{Dir: dir}
	err = history.Save(&report.Report{Schema: report.Schema, ID: "nightly42", Command: []string{"make"}, Outcome: report.Timeout})
	if err != nil {
		log.Fatal(err)
	}

	run, err := inventory.Inventory{History: history}.Find("nightly")
	_ = os.RemoveAll(dir)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(run.ID, run.Command, run.State, run.Outcome)
	// Output: nightly42 [make] finished timeout
}
