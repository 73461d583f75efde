package manager

import (
	"context"

	"github.com/godbus/dbus/v5"
)

// Unit is a unit as the manager lists it.
type Unit struct{ Name, Description string }

// FailedScopes lists the scopes that the manager keeps because they failed.
func (c *Conn) FailedScopes(ctx context.Context) ([]Unit, error) {
	var rows []struct {
		Name, Description, Load, Active, Sub, Following string
		Object                                          dbus.ObjectPath
		JobID                                           uint32
		JobType                                         string
		Job                                             dbus.ObjectPath
	}
	err := c.send(ctx, managerPath, service+".Manager.ListUnitsByPatterns", []string{"failed"}, []string{"*.scope"}).Result(ctx, &rows)
	units := make([]Unit, len(rows))
	for i, row := range rows {
		units[i] = Unit{row.Name, row.Description}
	}
	return units, err
}

// ResetFailed has the manager forget a failed unit. It does nothing to a unit
// in any other state, so a name that has been reused is safe.
func (c *Conn) ResetFailed(ctx context.Context, unit string) error {
	err := c.send(ctx, managerPath, service+".Manager.ResetFailedUnit", unit).Result(ctx)
	if unknown(err) {
		return nil
	}
	return err
}
