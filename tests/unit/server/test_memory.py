import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import HTTPException
from PIL import Image, PngImagePlugin

from support.servers import (
    TIMEOUT_SECONDS,
    encode_image,
)
from tellapart.server import memory
from tellapart.server.decode_cost import (
    BASE_BYTES,
    estimate_header_bytes,
)
from tellapart.server.memory import MemoryBudget

FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=edge"}


def test_memory_budget_grants_the_smallest_reservation_first_and_bounds_its_queue(monkeypatch):
    monkeypatch.setattr(memory, "MAX_WAITER_COUNT", 2)
    budget = MemoryBudget(10)
    grant_order = []

    async def reserve_bytes(byte_count):
        async with budget.reserve(byte_count):
            grant_order.append(byte_count)

    async def run_requests():
        async with budget.reserve(8):
            tasks = [asyncio.create_task(reserve_bytes(count)) for count in (10, 5, 2)]
            await tasks[2]
            with pytest.raises(HTTPException, match="503"):
                await reserve_bytes(7)
            assert grant_order == [2]
        await asyncio.gather(*tasks)

    with ThreadPoolExecutor(1) as thread:  # Playwright runs an event loop on this thread
        thread.submit(asyncio.run, asyncio.wait_for(run_requests(), TIMEOUT_SECONDS)).result()
    assert grant_order == [2, 5, 10]


def test_compressed_png_text_counts_against_the_budget():
    text_chunks = PngImagePlugin.PngInfo()
    for index in range(8):
        text_chunks.add_text(f"key{index}", "a" * 10**6, zip=True)
    content = encode_image(Image.new("L", (1, 1)), "PNG", pnginfo=text_chunks)
    assert estimate_header_bytes(content) > BASE_BYTES + 8 * 10**6
