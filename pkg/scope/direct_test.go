package scope

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/internal/must"
	"github.com/cgrun/cgrun/internal/testhost"
)

func TestNameInUseLeavesItsHolderAlone(t *testing.T) {
	testhost.Need(t, testhost.Cgroup)
	o := Options{Unit: "taken", Parent: testhost.NewCgroup(t)}
	late := place(t, o)
	holder, _ := create(t, o)
	_, err := Place(o)
	wantRefusal(t, err, "taken.scope is in use")
	_, err = late.Create()
	wantRefusal(t, err, "taken.scope is in use")
	wantFile(t, holder.Payload.Dir().Name(), "main/"+procsFile, "")
}

func TestFailedCreateLeavesNothing(t *testing.T) {
	testhost.Need(t, testhost.Cgroup)
	parent := testhost.NewCgroup(t)
	for _, room := range []string{"0", "1", "2"} {
		must.Do(t, os.WriteFile(parent+"/cgroup.max.descendants", []byte(room), 0))
		if _, err := place(t, Options{Parent: parent}).Create(); err == nil {
			t.Fatalf("made three cgroups where %s fit", room)
		}
		wantNoChildren(t, parent)
	}
}

func TestOptionsThatWouldDoNothingAreRefused(t *testing.T) {
	testhost.Need(t, testhost.Cgroup)
	parent := testhost.NewCgroup(t)
	for word, o := range map[string]Options{
		fault.Slice.String():        {Parent: parent, Slice: "ci"},
		fault.SliceInherit.String(): {Parent: parent, SliceInherit: true},
		"IPAddressDeny":             {Parent: parent, Properties: []string{"IPAddressDeny=any"}},
		fault.CgroupParent.String(): {Parent: parent, Backend: Systemd},
		"not a cgroup v2":           {Parent: t.TempDir()},
		"no dmem controller":        {Parent: parent, Limits: options(t, `{"unified":{"dmem.max":"drm/0 1"}}`).Limits},
	} {
		_, err := Place(o)
		wantRefusal(t, err, word)
	}
}

func TestParentMayBeACgroupPath(t *testing.T) {
	testhost.Need(t, testhost.Cgroup)
	parent := open(t, testhost.NewCgroup(t))
	create(t, Options{Unit: "x", Parent: parent.Path()})
	wantFile(t, parent.Dir().Name(), "x.scope/payload/"+procsFile, "")
}

func TestSupervisorAloneCanLeaveAndRemove(t *testing.T) {
	if !isChild() {
		testhost.Need(t, testhost.Cgroup)
		parent := testhost.NewCgroup(t)
		inChild(t, parent, 0)
		wantNoChildren(t, parent)
		wantFile(t, parent, subtreeFile, "")
		return
	}
	syscall.Umask(0o077)
	s, group := create(t, Options{Backend: Direct})
	for _, c := range []*Cgroup{s.Root, s.Supervisor, s.Payload, group} {
		if info, err := os.Stat(c.Dir().Name()); err != nil || info.Mode().Perm() != 0o755 {
			t.Errorf("%s: %v, %v", c.Path(), info.Mode(), err)
		}
	}
	must.Do(t, s.Supervisor.Enter())
	must.Do(t, s.Leave())
	must.Do(t, s.Remove(patient(t)))
}

func TestScopesNest(t *testing.T) {
	if !isChild() {
		testhost.Need(t, testhost.Cgroup)
		_, group := createFresh(t)
		inChild(t, group.Dir().Name(), 0)
		return
	}
	own, err := locate()
	must.Do(t, err)
	payload := filepath.Dir(own.Dir)
	for range 3 {
		s, group := create(t, Options{Backend: Systemd, Manager: User, SliceInherit: true})
		if dir := s.Root.Dir().Name(); filepath.Dir(dir) != payload || !s.placement.Nested {
			t.Fatalf("%s is not in %s", dir, payload)
		}
		must.Do(t, group.Enter())
		payload = s.Payload.Dir().Name()
	}
	for word, o := range map[string]Options{
		"outside the run":    {Parent: own.Dir},
		fault.Slice.String(): {Slice: "ci"},
		"BindsTo":            {Properties: []string{"BindsTo=a.service"}},
	} {
		_, err := Place(o)
		wantRefusal(t, err, word)
	}
}

func TestUnwritablePayloadMayBeWaivedWithoutLimits(t *testing.T) {
	if !isChild() {
		testhost.Need(t, testhost.Cgroup, testhost.Root)
		_, group := createFresh(t)
		inChild(t, group.Dir().Name(), 0)
		return
	}
	must.Do(t, syscall.Setuid(65534))
	if _, err := Place(Options{}); !errors.Is(err, ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	_, err := Place(options(t, "--pids=5"))
	wantRefusal(t, err, fault.Pids.String(), "permission denied")
}

func TestCgroupIsFoundThroughAnyMount(t *testing.T) {
	if !isChild() {
		testhost.Need(t, testhost.Cgroup, testhost.Root, testhost.Disposable)
		inChild(t, testhost.NewCgroup(t), syscall.CLONE_NEWNS)
		return
	}
	own, err := locate()
	must.Do(t, err)
	elsewhere := filepath.Join(t.TempDir(), "with space")
	must.Do(t, os.Mkdir(elsewhere, 0o755))
	must.Do(t, syscall.Mount(own.Dir, elsewhere, "", syscall.MS_BIND, ""))
	must.Do(t, syscall.Mount("tmpfs", own.Mount.Dir, "tmpfs", 0, ""))
	s, _ := create(t, Options{Backend: Direct, Unit: "x"})
	if s.Root.Dir().Name() != elsewhere+"/x.scope" || s.Root.Path() != own.Path+"/x.scope" {
		t.Errorf("made %s at %s", s.Root.Path(), s.Root.Dir().Name())
	}
	must.Do(t, s.Close())
	must.Do(t, syscall.Mount("", elsewhere, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	if _, err := Place(Options{Backend: Direct}); !errors.Is(err, ErrUnavailable) {
		t.Errorf("read-only: %v", err)
	}
	must.Do(t, syscall.Unmount(elsewhere, syscall.MNT_DETACH))
	if _, err := Place(Options{}); !errors.Is(err, ErrUnavailable) {
		t.Errorf("unmounted: %v", err)
	}
}

func TestCgroupNamespaceDoesNotHideTheOuterRun(t *testing.T) {
	if !isChild() {
		testhost.Need(t, testhost.Cgroup, testhost.Root, testhost.Disposable)
		s, group := createFresh(t)
		inChild(t, group.Dir().Name(), syscall.CLONE_NEWCGROUP)
		if found, _ := filepath.Glob(s.Payload.Dir().Name() + "/main/x.scope"); found == nil {
			t.Error("the inner scope is not inside the namespace")
		}
		return
	}
	create(t, Options{Unit: "x"})
}

func TestOnlyProcessOfAParentMakesWayForLimits(t *testing.T) {
	if !isChild() {
		testhost.Need(t, testhost.Controllers)
		parent := testhost.NewCgroup(t)
		inChild(t, parent, 0)
		wantNoChildren(t, parent)
		wantFile(t, parent, subtreeFile, "")
		return
	}
	own, err := locate()
	must.Do(t, err)
	o := options(t, "--pids=7")
	o.Backend = Direct

	other := startIn(t, open(t, own.Dir), sleeper)
	_, err = Place(o)
	wantRefusal(t, err, fault.Pids.String(), "holds other processes")
	must.Do(t, other.Process.Kill())
	wantDeathBy(t, other, syscall.SIGKILL)

	first, _ := create(t, o)
	second, _ := create(t, o)
	for _, s := range []*Scope{first, second} {
		wantFile(t, own.Dir, s.placement.Unit+"/payload/"+pidsMax, "7")
		wantFile(t, own.Dir, "cgroup.type", "domain")
		must.Do(t, s.Remove(patient(t)))
	}
	if members, _ := open(t, own.Dir).members(); !slices.Contains(members, os.Getpid()) {
		t.Error("the caller did not move back")
	}
}
