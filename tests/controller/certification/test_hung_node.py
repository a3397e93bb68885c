"""A node that hangs does not hold up the others for its category's time limit."""


async def test_a_hung_node_is_named_long_before_its_time_limit(lab):
    hung, *_ = lab.fleet("onprem-h100", 5)
    lab.fault(hung, "hang")

    await lab.submit("nccl-loopback-nvswitch", timeoutPerJob="1h", numIterations=5, numCycles=1)
    status = await lab.finished()

    assert await lab.states(status) == ["Suspect"] + ["Passed"] * 4
    assert "where 4 other nodes took" in status["categoryStatuses"][0]["message"]
