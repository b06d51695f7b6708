// The session: the token, which is requested after an HTTP 401 response, the operator's name, and sign-out.

import { postForm, sendDelete } from "./api.js";
import { getById, setMessage } from "./dom.js";
import { showErrorNotice } from "./status.js";

const operatorInput = getById("operator");

export const getOperatorName = () => operatorInput.value.trim();

export function installSessionControls(onSignedIn) {
  const dialog = getById("sign-in");
  const [form, errorNotice] = [dialog.querySelector("form"), dialog.querySelector("p")];
  let signInTime = 0;
  // A request that started before the sign-in can be refused after it.
  addEventListener("signedout", ({ detail }) => detail.startTime >= signInTime && !dialog.open && dialog.showModal());
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await postForm("session", { token: form.elements.token.value });
    } catch (error) {
      return setMessage(errorNotice, error.message);
    }
    signInTime = performance.now();
    setMessage(errorNotice, null);
    form.reset();
    dialog.close();
    onSignedIn();
  };
  operatorInput.value = localStorage.getItem("operator") ?? "";
  operatorInput.oninput = () => localStorage.setItem("operator", operatorInput.value);
  getById("sign-out").onclick = () => signOut().catch(showErrorNotice);
}

async function signOut() {
  await sendDelete("session");
  localStorage.removeItem("operator");
  location.reload(); // Discards the results that the page holds.
}
