for (const button of document.querySelectorAll("thead button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const getText = (row) => row.cells[heading.cellIndex].textContent;
    const getNumber = (row) => parseFloat(getText(row).replaceAll(",", ""));
    // An undefined rate sorts last in both directions.
    const isUndefined = (row) => !heading.classList.contains("text") && Number.isNaN(getNumber(row));
    const compareRows = heading.classList.contains("text")
      ? (a, b) => getText(a).localeCompare(getText(b), undefined, { numeric: true })
      : (a, b) => getNumber(a) - getNumber(b);
    body.append(...[...body.rows].sort((a, b) => isUndefined(a) - isUndefined(b) || sign * compareRows(a, b)));
  });
}
