package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cgrun/cgrun/internal/inventory"
)

func newWaitCommand() *cobra.Command {
	var asJSON bool
	cmd := naming(false, &cobra.Command{
		Use:     "wait RUN",
		Short:   "Wait for a run to end, and exit as it would have",
		Example: "  id=$(cgrun --detach -- make)\n  cgrun wait $id",
		RunE: func(cmd *cobra.Command, names []string) error {
			r, err := findRun(names[0])
			if err != nil {
				return err
			}
			if r.State == inventory.Finished && !strings.HasPrefix(r.ID, names[0]) && !r.EndedAt.IsZero() {
				// A later run of that name may have kept no record.
				complain(fmt.Sprintf("the last recorded run of %s is %s, which ended at %s", names[0], r.ID, moment(r.EndedAt)))
			}
			record, err := r.Wait(cmd.Context())
			if errors.Is(err, inventory.ErrAbandoned) {
				complain(err.Error())
				return exitStatus(statusNotClean)
			}
			if err != nil {
				return err
			}
			if asJSON {
				err = printJSON(os.Stdout, record)
			}
			say(noticeWait, notices(record)...)
			return cmp.Or[error](err, exitStatus(record.ExitStatus()))
		},
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the run's report")
	return cmd
}
