package serve

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"syscall"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/config/units"
	"github.com/cgrun/cgrun/internal/jsonin"
	"github.com/cgrun/cgrun/pkg/report"
)

// params are the members of a request's params that have not been read yet. A method
// reads all that it knows, and then calls settings or end for the first error.
type params struct {
	members []jsonin.Member
	err     error
}

// takeEvenNull removes a member and returns its value, or nil if there is none.
func (p *params) takeEvenNull(key string) jsonin.Value {
	for i, member := range p.members {
		if member.Key == key {
			p.members = slices.Delete(p.members, i, i+1)
			return member.Value
		}
	}
	return nil
}

// take is takeEvenNull, except that a null counts as absent.
func (p *params) take(key string) jsonin.Value {
	if value := p.takeEvenNull(key); jsonin.KindOf(value) != jsonin.Null {
		return value
	}
	return nil
}

// optional decodes a member into a variable, if the member is there, and reports whether it is.
func optional[T any](p *params, key string, into *T, decode func(jsonin.Value) (T, error)) bool {
	value := p.take(key)
	if value == nil {
		return false
	}
	decoded, err := decode(value)
	if err != nil {
		p.refuse(key, err)
	}
	*into = decoded
	return true
}

func required[T any](p *params, key string, decode func(jsonin.Value) (T, error)) (value T) {
	if !optional(p, key, &value, decode) {
		p.refuse(key, errors.New("is missing"))
	}
	return value
}

func (p *params) refuse(key string, problem error) {
	if p.err == nil {
		p.err = refuseKey(report.CodeInvalid, key, fmt.Sprintf("%s %v", key, problem), "")
	}
}

// end is for a method that takes no settings.
func (p *params) end() error {
	if p.err == nil && len(p.members) > 0 {
		key := p.members[0].Key
		return refuseKey(report.CodeInvalid, key, fmt.Sprintf("unknown key %.60q", key), "")
	}
	return p.err
}

// settings reads all the remaining members as a profile's keys.
func (p *params) settings() (all []config.Setting, err error) {
	if p.err != nil {
		return nil, p.err
	}
	for _, member := range p.members {
		settings, err := config.ReadJSON(member.Key, member.Value)
		if err != nil {
			refusal := explain(err)
			refusal.Data.Key = member.Key
			return nil, refusal
		}
		all = append(all, settings...)
	}
	return all, nil
}

func decodeName(value jsonin.Value) (string, error) {
	name, err := jsonin.Text(value)
	if err == nil && name == "" {
		err = errors.New("is empty")
	}
	return name, err
}

func decodeCommand(value jsonin.Value) ([]string, error) {
	if jsonin.KindOf(value) == jsonin.String {
		return nil, errors.New(`must be an array, such as ["sh", "-c", "make test"]`)
	}
	elements, err := jsonin.Elements(value)
	if err == nil && len(elements) == 0 {
		err = errors.New("is empty")
	}
	args := make([]string, len(elements))
	for i, element := range elements {
		if args[i], err = jsonin.Bytes(element); err != nil {
			return nil, fmt.Errorf("has an element that %w", err)
		}
	}
	return args, err
}

func decodeBool(value jsonin.Value) (bool, error) {
	return string(value) == "true", jsonin.Expect(value, jsonin.Boolean)
}

// decodeTTY reads the setting "tty", for which true and false are more natural than in a flag.
func decodeTTY(value jsonin.Value) (string, error) {
	switch string(value) {
	case "true":
		return "always", nil
	case "false":
		return "never", nil
	}
	return jsonin.Text(value)
}

// decodeExtent reads a terminal's rows or columns.
func decodeExtent(value jsonin.Value) (uint16, error) {
	n, err := strconv.ParseUint(string(value), 10, 16)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("must be a whole number from 1 to %d", math.MaxUint16)
	}
	return uint16(n), nil
}

func decodeSignal(value jsonin.Value) (syscall.Signal, error) {
	name, err := jsonin.Text(value)
	if err != nil {
		name = string(value)
	}
	sig, err := units.ParseSignal(name)
	if err != nil {
		return 0, errors.New(`must be a signal's name, such as "TERM", or its number`)
	}
	return sig, nil
}

func decodeID(value jsonin.Value) (string, error) { return string(value), checkID(value) }
