import pytest
from support.phone import BATTERY, THERMAL

from devicemark.core.timing import Readings, continued, seconds_at
from devicemark.devices.connection import connect
from devicemark.devices.cooling import why_not_rested
from devicemark.devices.sensors import energy, parse_sample
from devicemark.support.errors import DevicemarkError

NOTHING = dict.fromkeys(("thermal", "battery", "power", "zones", "clocks", "ticks"), "")


def sample(at=0, **said):
    return parse_sample(NOTHING | said, at)


def on_battery(at, charge, plugged="false", more=""):
    return sample(at, battery=more + BATTERY.format(plugged=plugged, charge=charge))


def heated(at, heat, status=0, **said):
    return sample(at, thermal=THERMAL.format(heat=heat, status=status), **said)


def test_a_reading_that_is_not_given_is_absent():
    assert sample().readings.as_json() == {}
    refused = "Permission Denial: can't dump from pid=1, uid=10234"
    assert sample(thermal=refused, battery=refused, power=refused).readings.as_json() == {}
    assert heated(0, "-3.4028235E38").readings.as_json() == {"skin_c": 30.5, "thermal_status": 0}


def test_heat_is_the_hottest_current_sensor_of_a_processor():
    assert heated(0, 41.26, 1).readings == Readings(processor_c=41.3, skin_c=30.5, thermal_status=1)
    zones = "48300 cpu-thermal\n51000 gpu-thermal\n-273000 cpu-1\n95000 cpu-hw-trip-0\n75000 lmh-dcvs-00\n88000 acpitz"
    assert sample(zones=zones).readings.as_json() == {"processor_c": 51}
    assert sample(zones="-273000 cpu-1").readings.as_json() == {}


def test_one_core_held_below_its_top_is_throttling():
    assert sample(clocks="1950000 1950000\n1800000 3105000").readings.throttled is True
    assert sample(clocks="1950000 1950000").readings.throttled is False


def test_energy_needs_half_an_hour_on_a_battery_whose_state_is_real():
    first, last = on_battery(0, 472500), on_battery(1800, 222500)
    # 250,000 µAh at 3.628 V.
    assert energy([first, last]) == {"joules": 3265, "seconds": 1800, "watts": 1.81}
    assert energy([first, on_battery(1799, 222500)]) is None
    assert energy([first, on_battery(900, 300000, plugged="true"), last]) is None
    assert energy([first, on_battery(900, 480000), last]) is None
    assert energy([first, on_battery(1800, 472500)]) is None
    faked = on_battery(1800, 222500, more="  (UPDATES STOPPED -- use 'reset' to restart)\n")
    assert energy([first, faked]) is None and faked.readings.battery_c is None


@pytest.mark.parametrize(
    ("samples", "why"),
    [
        ([sample(0), sample(2)], None),
        ([heated(0, 33), heated(2, 33)], None),
        ([heated(0, 33, 1), heated(2, 33, 1)], "has the thermal status 1"),
        # The status can stay 0 on a hot phone.
        ([heated(0, 80), heated(2, 80)], "is at 80 °C"),
        ([heated(0, 60), heated(20, 52)], "is at 52 °C"),
        ([heated(0, 50.4), heated(20, 50)], None),
        ([sample(0, ticks="cpu 0 0 0 0 0"), sample(2, ticks="cpu 50 0 10 30 10")], "is 60% busy"),
        ([sample(0, ticks="cpu 0 0 0 0 0"), sample(2, ticks="cpu 5 0 5 80 10")], None),
    ],
)
def test_a_device_is_rested_when_it_is_idle_and_cool_or_has_stopped_cooling(samples, why):
    assert why_not_rested(samples) == why


def test_a_thought_that_is_cut_is_not_charged_for_being_computed_again():
    # Ten tokens a second. The second request spent 5.2 s on a prompt of 50, 50 of the thought and 4 closing tokens.
    thought, answer = [(1, 1.0), (101, 11.0)], [(55, 5.2), (75, 7.2)]
    whole = continued(thought, 50, answer, prompt_tokens=50)
    assert [seconds_at(whole, count) for count in (1, 50, 55, 65, 75)] == [1.0, 5.9, 6.1, 7.1, 8.1]


@pytest.mark.parametrize(
    "address", ["", "Pixel 9", "pi@host", "ssh://", "ssh://-oProxyCommand=x", "ssh://pi:secret@host"]
)
def test_an_address_of_another_form_is_refused_and_not_repeated(address):
    with pytest.raises(DevicemarkError, match="adb, adb:SERIAL or ssh://HOST") as error:
        connect(address)
    assert "secret" not in str(error.value)
