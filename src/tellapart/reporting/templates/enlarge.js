const dialog = document.querySelector("dialog");
for (const button of document.querySelectorAll("button.enlarge")) {
  button.addEventListener("click", () => {
    const parts = button.closest("figure").querySelectorAll("img, figcaption");
    dialog.querySelector("figure").replaceChildren(...[...parts].map((part) => part.cloneNode(true)));
    dialog.showModal();
  });
}
// A click anywhere closes the dialog, unless it ends the selection of a file name.
dialog.addEventListener("click", (event) => {
  if (!event.target.closest("figcaption")) dialog.close();
});
